"""A timed transition with a "retry", an `on_error` state or a failure handler."""

from datetime import timedelta

import pytest

from tests.apps.fsm_billing.models import CardDeclined, Payment

from .rows import outcomes, pending, stored, update_unseen

pytestmark = pytest.mark.django_db


@pytest.fixture
def attempts(friday, monkeypatch):
    """Make the first attempts raise these errors. Returns the minutes at which all were made."""
    start, minutes = friday.now(), []

    def script(*errors):
        def work(payment):
            minutes.append((friday.now() - start) // timedelta(minutes=1))
            payment.log += "work;"
            payment.save()
            if len(minutes) <= len(errors):
                raise errors[len(minutes) - 1]

        monkeypatch.setattr(Payment, "work", work)
        return minutes

    return script


def test_with_a_retry_other_errors_do_not_go_to_on_error(friday, attempts):
    minutes, payment = attempts(OSError, OSError), Payment.objects.create(state="guarded")
    friday.advance("1d")
    assert minutes == [60, 61, 121]
    assert (stored(payment).state, stored(payment).log) == ("paid", "work;")


@pytest.mark.parametrize(("state", "event"), [("due", "charge"), ("guarded", "charge_guarded")])
def test_a_failure_handler_may_be_a_transition_or_call_one(friday, attempts, state, event):
    attempts(OSError, OSError, OSError)
    payment = Payment.objects.create(state=state)
    friday.advance("1d")
    assert (stored(payment).state, stored(payment).log) == ("unpaid", f"{event}: OSError after 3;")
    assert list(pending(payment)) == ["close"]


def test_on_error_takes_an_error_in_give_up_on_in_place_of_the_handler(friday, attempts):
    attempts(OSError, CardDeclined)
    payment = Payment.objects.create(state="guarded")
    friday.advance("1d")
    assert (stored(payment).state, stored(payment).log) == ("declined", "")
    assert outcomes(payment.timers.all()) == [("charge_guarded", "delivered")]


@pytest.mark.parametrize("how", ["save", "update"])
def test_the_failure_handler_does_not_run_once_the_row_has_moved_on(
    friday, attempts, monkeypatch, how
):
    attempts(CardDeclined)
    payment = Payment.objects.create()
    with monkeypatch.context() as patch:
        patch.setattr(Payment, "recover", lambda *_: 1 / 0)  # so that it waits for a retry
        friday.advance("1h")
    assert payment.timers.all().pending().get().failure.error_type == "CardDeclined"
    payment.state = "paid"
    payment.save() if how == "save" else update_unseen(Payment, state="paid")
    friday.advance("1d")
    assert (stored(payment).state, stored(payment).log, pending(payment)) == ("paid", "", {})


def test_a_failure_handler_that_takes_no_transition_is_not_saved_for(friday, attempts, monkeypatch):
    attempts(CardDeclined)
    monkeypatch.setattr(Payment, "recover", lambda *_: Payment.objects.update(log="noted") and None)
    payment = Payment.objects.create()
    friday.advance("1d")
    assert (stored(payment).state, stored(payment).log) == ("due", "noted")


def test_a_failure_handler_may_assign_the_state(friday, attempts, monkeypatch):
    attempts(CardDeclined)
    monkeypatch.setattr(Payment, "recover", lambda self, *_: setattr(self, "state", "unpaid"))
    payment = Payment.objects.create()
    friday.advance("1d")
    assert (stored(payment).state, list(pending(payment))) == ("unpaid", ["close"])
