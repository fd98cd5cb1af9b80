from datetime import timedelta

import pytest
from django.db import OperationalError
from django_fsm.signals import post_transition

from statichart_timers import DeliveryTimeout, Discarded, Snooze
from statichart_timers.models import TimerJob
from tests.apps.fsm.models import (
    Charge,
    Coupon,
    Debt,
    Door,
    Dunning,
    GiftCard,
    Invoice,
    Stage,
    Trial,
)
from tests.support.timers import fire, fresh

from .rows import insert_unseen, outcomes, pending, receiving, stored, update_unseen

pytestmark = pytest.mark.django_db

DAY = timedelta(days=1)


def test_each_timeout_takes_its_transition_and_arms_the_next(timer_clock):
    invoice = Invoice.objects.create()
    assert timer_clock.advance(30 * DAY - timedelta(milliseconds=1)) == []
    assert outcomes(timer_clock.advance("1ms")) == [("mark_overdue", "delivered")]
    assert (stored(invoice).state, stored(invoice).note) == ("overdue", "overdue;")
    assert outcomes(timer_clock.advance("60d")) == [("write_off", "delivered")]
    assert (stored(invoice).state, pending(invoice)) == ("lost", {})


def test_retries_come_at_one_three_and_seven_days(timer_clock):
    dunning, start = Dunning.objects.create(), timer_clock.now()
    fired = timer_clock.advance("30d")
    assert [job.finished_at - start for job in fired] == [DAY, 3 * DAY, 7 * DAY]
    assert (stored(dunning).state, stored(dunning).tries) == ("closed", 3)


def test_handlers_work_beside_timed_transitions(timer_clock):
    invoice = Invoice.objects.create()
    invoice.timers.arm("nudge", after="7d")
    timer_clock.advance("30d")
    assert stored(invoice).note == "nudged;overdue;"


def test_a_timed_transition_can_be_armed_by_hand(timer_clock):
    invoice = Invoice.objects.create()
    invoice.timers.arm("mark_overdue", after="1d")
    assert outcomes(timer_clock.advance("31d")) == [("mark_overdue", "delivered")]


def test_an_extension_made_with_raw_sql_never_fires_early(timer_clock):
    trial = Trial.objects.create(ends_at=timer_clock.now() + DAY)
    later = timer_clock.now() + 5 * DAY
    update_unseen(Trial, ends_at=later)
    assert outcomes(timer_clock.advance("4d")) == [("end", "superseded")]
    assert (stored(trial).state, pending(trial)) == ("trial", {"end": later})
    assert outcomes(timer_clock.advance("1d")) == [("end", "delivered")]


def test_a_date_that_raw_sql_has_cleared_discards_the_timer(timer_clock):
    Trial.objects.create(ends_at=timer_clock.now() + DAY)
    update_unseen(Trial, ends_at=None)
    assert outcomes(timer_clock.advance("9d")) == [("end", "no date")]


def test_an_operator_can_make_a_dated_timer_due(timer_clock):
    trial = Trial.objects.create(ends_at=timer_clock.now() + DAY)
    trial.timers.all().make_due()
    assert outcomes(timer_clock.advance("0s")) == [("end", "delivered")]


def test_a_transition_that_moves_its_date_repeats(timer_clock):
    start = timer_clock.now()
    Trial.objects.create(state="active", ends_at=start + DAY)
    assert [job.due_at - start for job in timer_clock.advance("70d")] == [DAY, 31 * DAY, 61 * DAY]


def test_transitions_back_into_their_state_fire_once_for_one_date(timer_clock):
    Trial.objects.create(state="looping", ends_at=timer_clock.now() + DAY)
    assert outcomes(timer_clock.advance("9d")) == [("ping", "delivered"), ("pong", "delivered")]


def test_a_returned_state_that_is_the_same_starts_the_delay_again(timer_clock, monkeypatch):
    answers = ["paid", "polling", "polling"]
    monkeypatch.setattr(Charge, "work", lambda self: answers.pop())
    charge, start = Charge.objects.create(state="polling"), timer_clock.now()
    assert [(job.due_at - start).seconds for job in timer_clock.advance("1h")] == [60, 120, 180]
    assert stored(charge).state == "paid"


@pytest.mark.parametrize("by", ["its timer", "a caller"])
def test_only_a_caller_restarts_the_other_delays_of_a_state_by_entering_it_again(timer_clock, by):
    start, debt = timer_clock.now(), Debt.objects.create()
    if by == "a caller":
        timer_clock.advance("1d")
        (debt := stored(debt)).retry()
        debt.save()
    fired = [(job.event, (job.due_at - start).days) for job in timer_clock.advance("30d")]
    assert [day for event, day in fired if event == "give_up"] == [8 if by == "a caller" else 7]
    assert {day for event, day in fired if event == "warn"} >= {2, 3, 4, 5, 6}


def test_false_conditions_discard_the_timer(timer_clock):
    charge = Charge.objects.create(allowed=False)
    assert outcomes(timer_clock.advance("9d")) == [("collect", "conditions not met")]
    assert stored(charge).state == "due"


@pytest.mark.parametrize("failure", [lambda: 1 / 0, lambda: Stage.objects.create(id="written")])
def test_on_error_commits_its_state_and_nothing_of_the_method(
    timer_clock, monkeypatch, caplog, failure
):
    def work(charge):
        charge.note = "half done"
        Stage.objects.create(id="written")
        failure()

    monkeypatch.setattr(Charge, "work", work)
    charge = Charge.objects.create()
    assert outcomes(timer_clock.advance("1h")) == [("collect", "delivered")]
    assert (stored(charge).state, stored(charge).note) == ("failed", "")
    assert not Stage.objects.exists()
    assert pending(charge) == {"close": timer_clock.now() + DAY}
    assert caplog.records[-1].exc_info


def test_an_audit_log_gets_one_entry_for_on_error(timer_clock, monkeypatch):
    def audit(source, target, exception, **_):
        heard.append(Invoice.objects.create(state="draft", note=f"{source} {target} {exception}"))

    heard = []
    monkeypatch.setattr(Charge, "work", lambda self: 1 / 0)
    Charge.objects.create()
    with receiving(post_transition, audit, Charge):
        timer_clock.advance("1h")
    assert [stored(entry).note for entry in heard] == ["due failed division by zero"]


@pytest.mark.parametrize(
    ("state", "error"),
    [("failed", ValueError), ("due", OperationalError), ("due", DeliveryTimeout)],
    ids=["no on_error", "a deadlock", "a timeout"],
)
def test_other_errors_are_retried_in_the_same_state(monkeypatch, state, error):
    def work(charge):
        raise error

    monkeypatch.setattr(Charge, "work", work)
    charge = Charge.objects.create(state=state)
    charge.timers.all().make_due()
    fire()
    assert (charge.timers.all().get().state, stored(charge).state) == ("retryable", state)


@pytest.mark.parametrize(
    ("answer", "outcome"), [(Snooze("1d"), "scheduled"), (Discarded("x"), "x")]
)
def test_a_method_can_call_its_transition_off(timer_clock, monkeypatch, answer, outcome):
    monkeypatch.setattr(Charge, "work", lambda self: answer)
    charge = Charge.objects.create()
    with receiving(post_transition, lambda instance, **_: instance.save(), Charge):
        assert outcomes(timer_clock.advance("1h")) == [("collect", outcome)]
    assert stored(charge).state == "due"


@pytest.mark.parametrize("state", ["due", "polling"])
@pytest.mark.parametrize(
    ("work", "outcome"),
    [
        (lambda _: Snooze("1d"), "scheduled"),
        (lambda _: Discarded("x"), "x"),
        (None, "retryable"),
    ],
)
def test_no_receiver_hears_of_a_transition_that_is_undone(monkeypatch, state, work, outcome):
    def deadlock(_):
        raise OperationalError

    monkeypatch.setattr(Charge, "work", deadlock if outcome == "retryable" else work)
    charge, heard = Charge.objects.create(state=state), []
    charge.timers.all().make_due()
    with receiving(post_transition, lambda target, **_: heard.append(target), Charge):
        fire()
    assert [result for _, result in outcomes(charge.timers.all())] == [outcome]
    assert (stored(charge).state, heard) == (state, [])


def test_a_method_may_delete_its_row(timer_clock, monkeypatch):
    monkeypatch.setattr(Charge, "work", Charge.delete)
    Charge.objects.create()
    assert outcomes(timer_clock.advance("9d")) == [("collect", "delivered")]
    assert not Charge.objects.exists()


def test_a_row_that_raw_sql_has_moved_on_discards_under_its_state(timer_clock):
    Invoice.objects.create()
    update_unseen(Invoice, state="paid")
    assert outcomes(timer_clock.advance("30d")) == [("mark_overdue", "paid")]


def test_a_row_that_raw_sql_has_moved_to_another_source_gets_the_full_delay(timer_clock):
    door = Door.objects.create(light=Door.Light.OFF)
    update_unseen(Door, position="ajar")
    assert outcomes(timer_clock.advance("1m")) == [("shut", "superseded")]
    assert pending(door) == {"shut": timer_clock.now() + timedelta(minutes=1)}


def test_a_deleted_row_discards_as_terminated(timer_clock):
    Invoice.objects.create().delete()
    assert outcomes(timer_clock.advance("30d")) == [("mark_overdue", "terminated")]


def test_a_row_that_gains_a_child_times_out_once(timer_clock):
    GiftCard(coupon_ptr=Coupon.objects.create()).save()
    assert outcomes(timer_clock.advance("1h")) == [("expire", "delivered")]


def test_a_renamed_state_is_retried_with_a_clear_error_until_rows_are_migrated(timer_clock):
    [invoice] = insert_unseen(Invoice, [Invoice(state="issued")])
    # As the release before stored it, when "sent" was called "issued".
    job = invoice.timers.arm("mark_overdue", after="1d", data={"version": 1, "state": "issued"})
    timer_clock.raise_errors = False
    timer_clock.advance("1d")
    assert fresh(job).state == "retryable"
    assert f"fsm.invoice:{invoice.pk} is in state 'issued'" in fresh(job).last_error

    Invoice.objects.update(state="sent")
    assert outcomes(timer_clock.advance("1m")) == [("mark_overdue", "delivered")]


def test_a_renamed_transition_is_retried_and_not_dropped():
    job = Invoice.objects.create().timers.arm("mark_late", after="0s")
    fire()
    assert fresh(job).state == "retryable"
    assert "'mark_late'" in TimerJob.objects.get(pk=job.pk).last_error
