"""Promise 18: a batch keeps every promise that a row can see."""

from datetime import timedelta

import pytest
from django.core.exceptions import ImproperlyConfigured
from django.db import transaction
from django.utils import timezone
from statemachine import State, StateChart

from statichart_timers import Snooze, current_timer, signals, timer_function
from statichart_timers._conf import config
from statichart_timers._worker.runners import batch
from statichart_timers._worker.seats import Seat
from statichart_timers.deliveries import ModelDelivery
from statichart_timers.models import TimerJob, batch_handler
from tests.apps.charts.models import CHARTS, Checkout, Run
from tests.apps.coupons.models import Coupon
from tests.apps.plans.functions import nudge
from tests.apps.plans.models import Entry, Plan
from tests.support.timers import effects, fire, scripted

from .coupons import bulk, calls, due, hits, outcomes

pytestmark = pytest.mark.django_db
timers = TimerJob.objects
DONE = ("delivered", 1)
either_handler = pytest.mark.parametrize("event", ["one", "many"])


def handle_many_with(monkeypatch, handler):
    monkeypatch.setattr(Coupon, "many", batch_handler("many")(handler))


def executing_during(monkeypatch, name="one"):
    """How many timers are executing at each call of an ordinary handler."""
    seen, handler = [], getattr(Coupon, name)

    def spy(row, event):
        seen.append(timers.filter(state="executing").count())
        return handler(row, event)

    monkeypatch.setattr(Coupon, name, spy)
    return seen


def test_a_batch_handler_gets_up_to_a_batch_and_never_waits_for_more(timer_clock):
    due("many", count=13)
    assert len(timer_clock.advance("0s")) == 13
    assert calls() == [list(range(1, 11)), [11, 12, 13]]
    assert (hits(), outcomes()) == ([1] * 13, [DONE] * 13)


def test_without_a_batch_it_gets_a_list_of_one(settings):
    settings.STATICHART_TIMERS = bulk(BATCH=1)
    due("many", [["snooze", "1h"]], count=2)
    fire()
    assert (calls(), hits(), outcomes()) == ([[1], [2]], [1, 1], [("scheduled", 0), DONE])


class OwnDeliver(ModelDelivery):
    def deliver(self, scope, effect):
        return super().deliver(scope, effect)


@pytest.mark.parametrize("overridden", ["deliver", "on_timer"])
def test_an_override_still_sees_every_timer(settings, monkeypatch, overridden):
    if overridden == "deliver":
        settings.STATICHART_TIMERS = bulk(BACKEND=f"{__name__}.OwnDeliver")
    else:
        inherited = Coupon.on_timer
        monkeypatch.setattr(Coupon, "on_timer", lambda row, event: inherited(row, event))
    due("many")
    fire()
    assert calls() == [[1], [2], [3]]


def test_ordinary_handlers_share_a_transaction_and_run_one_by_one(monkeypatch):
    seen = executing_during(monkeypatch)
    due("one")
    fire()
    assert (seen, calls(), outcomes()) == ([3, 3, 3], [[1], [2], [3]], [DONE] * 3)


def test_a_batch_handlers_writes_commit_whatever_it_answers():
    due("many", [["snooze", "1h"]], [["discard", "spent"]])
    fire()
    assert (hits(), outcomes()) == ([1, 1, 1], [("scheduled", 0), ("discarded", 1), DONE])


def test_a_batch_handler_gets_only_rows_that_are_there_and_live(monkeypatch):
    due("many", count=4)
    Coupon.objects.filter(pk=1).delete()
    Coupon.objects.filter(pk=2).update(status="spent")
    keys = []
    handle_many_with(monkeypatch, lambda _, fired: keys.extend(e.idempotency_key for _, e in fired))
    fire()
    jobs = list(timers.order_by("pk"))
    assert [job.discard_status for job in jobs] == ["terminated", "spent", "", ""]
    assert keys == [job.idempotency_key for job in jobs[2:]]


@either_handler
def test_a_member_that_raises_spends_its_own_attempt_and_no_others(event):
    due(event, None, [["throw"]])
    fire()
    assert (hits(), outcomes()) == ([1, 0, 1], [DONE, ("retryable", 1), DONE])


def test_an_ordinary_handlers_error_or_snooze_repeats_no_other_members_outside_effect(tmp_path):
    note = ["note", str(tmp_path / "notes")]
    due("one", [note], [note, ["throw"]], [note, ["snooze", "1h"]], [note], count=4)
    fire()
    assert (hits(), len((tmp_path / "notes").read_text().split())) == ([1, 0, 0, 1], 4)


@pytest.mark.parametrize(
    "answer", [{1: Snooze("1h")}, [Snooze("1h"), None], {Coupon(pk=404): None}]
)
def test_a_batch_handlers_wrong_answer_is_an_error_that_says_so(monkeypatch, answer):
    due("many", count=2)
    handle_many_with(monkeypatch, lambda cls, fired: answer)
    fire()
    assert outcomes() == [("retryable", 1)] * 2
    assert "TypeError: A batch handler" in timers.first().last_error


@either_handler
def test_a_member_that_breaks_the_commit_spends_only_its_own_attempt(transactional_db, event):
    due(event, None, [["dangle"]])
    fire()
    assert (hits(), outcomes()) == ([1, 0, 1], [DONE, ("retryable", 1), DONE])


@pytest.mark.postgresql
def test_a_member_that_swallows_a_database_error_harms_no_other():
    due("one", None, [["swallow", "sql", "SELECT 1/0"]])
    fire()
    assert (hits(), outcomes()) == ([1, 0, 1], [DONE, ("retryable", 1), DONE])


@pytest.mark.parametrize("later", ["one", "many"])
@pytest.mark.parametrize(
    ("step", "state"),
    [
        (["timers_of", 3, "cancel", {}], {"one": "cancelled", "many": "discarded"}),
        (["timers_of", 3, "arm", {"after": "1h"}], {"one": "cancelled", "many": "discarded"}),
        (["edit", 3, "spent"], {"one": "discarded", "many": "discarded"}),
    ],
)
def test_a_member_sees_what_an_earlier_one_did(later, step, state):
    due("one", [step], count=1, send_id="t")
    for pk in (2, 3):
        Coupon.objects.create(pk=pk).timers.arm(later, after="0s", send_id="t")
    fire()
    assert (hits(), outcomes()[2][0]) == ([1, 1, 0], state[later])


def test_a_backend_of_the_hosts_own_is_batched_and_sees_an_earlier_members_cancel(monkeypatch):
    first = scripted("a", ["sql", "SELECT 1"])
    cancelled, last = scripted("b"), scripted("c")
    seen = []

    def cancel_b(self, statement):
        seen.append(timers.filter(state="executing").count())
        timers.cancel("b", "t")

    monkeypatch.setattr("tests.apps.core.script.ScriptDelivery.sql", cancel_b)
    fire()
    assert (seen, effects()) == ([3], [first.pk, last.pk])
    assert timers.get(state="cancelled") == cancelled


def test_a_scope_has_one_member_in_a_batch_and_keeps_its_order():
    jobs = [scripted(scope, ordinal=n) for n in (1, 2, 3) for scope in "ab"]
    scripted("a", ["cancel", "later"], ordinal=4)
    later = scripted("a", ordinal=5, send_id="later")
    fire()
    for own in jobs[::2], jobs[1::2]:  # a slow batch hands some back, so scopes may pass each other
        ids = [job.pk for job in own]
        assert [pk for pk in effects() if pk in ids] == ids
    assert timers.get(state="cancelled") == later


def test_a_scopes_earlier_timer_of_another_delivery_goes_first():
    due("many", count=1)
    Coupon.objects.create(pk=2).timers.arm("one", after="0s", delivery="default")
    Coupon(pk=2).timers.arm("many", after="0s")
    fire()
    assert calls() == [[1], [2], [2]]


def test_a_timer_that_has_failed_stays_out_of_batches():
    due("many")
    second = timers.filter(scope=Coupon(pk=2).timer_scope)
    second.update(state="retryable", attempts=1, attempted_at=timezone.now())
    fire()
    assert calls() == [[1, 3], [2]]


def test_a_batch_has_one_timeout():
    due("many")
    timers.filter(scope=Coupon(pk=2).timer_scope).update(timeout=900)
    fire()
    assert calls() == [[1, 3], [2]]


def test_the_members_of_a_lost_batch_run_again_alone_and_spend_nothing():
    due("many")
    long_ago = timezone.now() - timedelta(minutes=1)
    timers.update(state="executing", claim=7, in_batch=True, attempts=1, attempted_at=long_ago)
    fire()
    assert (calls(), outcomes()) == ([[1], [2], [3]], [DONE] * 3)


def test_a_handler_that_changes_its_own_claim_commits_nothing(transactional_db):
    steal = ["sql", "UPDATE statichart_timers_timerjob SET claim = 7"]
    due("many", [steal], count=1)
    fire()
    assert (hits(), outcomes()) == ([0], [("retryable", 1)])


def test_a_slow_batch_hands_the_rest_back_and_then_claims_fewer(monkeypatch):
    monkeypatch.setattr(batch, "LONGEST", 0)
    seen = executing_during(monkeypatch)
    due("one", count=5)
    assert "5" in fire()
    assert (seen, calls(), outcomes()) == ([5, 2, 2, 2, 1], [[n] for n in range(1, 6)], [DONE] * 5)


def test_a_batch_has_few_enough_savepoints_for_postgresql(settings, monkeypatch):
    settings.STATICHART_TIMERS = bulk(BATCH=100)
    seen = executing_during(monkeypatch)
    due("one", count=65)
    fire()
    assert seen == [65] * 30 + [30] * 30 + [5] * 5


def test_charts_share_a_batch_and_one_sees_the_step_that_an_earlier_one_caused(
    timer_clock, monkeypatch
):
    monkeypatch.setattr(Checkout, "timer_delivery", "bulk")
    first, paid, last = (Checkout.objects.create() for _ in range(3))
    seen, on_timer = [], Checkout.on_timer

    def pay_for_the_second(row, event):
        seen.append(timers.filter(state="executing").count())
        if row == first:
            paid.send("pay")
        return on_timer(row, event)

    monkeypatch.setattr(Checkout, "on_timer", pay_for_the_second)
    timer_clock.advance("60s")
    states = [Checkout.objects.get(pk=row.pk).active_states for row in (first, paid, last)]
    assert (seen, states) == ([3, 3], [{"expired"}, {"paid"}, {"expired"}])


def test_series_failure_steps_and_functions_share_a_batch(timer_clock, settings):
    timer_clock.raise_errors = False
    settings.STATICHART_TIMERS = bulk(MAX_ATTEMPTS=1)
    due("many", None, None, [["throw"]], every="1h")
    plan = Plan.objects.create().will(["decline"])
    plan.timers.arm("charge", after="0s", delivery="bulk")
    nudge.arm("key", after="0s", every="1h", delivery="bulk")
    timer_clock.advance("1h")
    assert (hits(), Coupon.objects.get(pk=3).status) == ([2, 2, 0], "RuntimeError")
    assert sorted(Entry.objects.values_list("kind", flat=True)) == ["gave up", "nudge", "nudge"]
    assert timers.pending().count() == 3


@either_handler
def test_callbacks_and_signals_run_once_after_the_commit(transactional_db, monkeypatch, event):
    seen = []

    def handler(*arguments):
        transaction.on_commit(lambda: seen.append(timers.filter(state="delivered").count()))

    def receiver(job, **_):
        seen.append((job.state, current_timer()))

    due(event, count=2)
    monkeypatch.setattr(Coupon, event, handler)
    signals.timer_delivered.connect(receiver)
    try:
        fire()
    finally:
        signals.timer_delivered.disconnect(receiver)
    told = ("delivered", None)
    assert seen == {"one": [2, told, 2, told], "many": [2, told, told]}[event]


@pytest.mark.once
@pytest.mark.parametrize("size", [0, 1001, "200", None])
def test_a_bad_size_is_refused_by_name(settings, size):
    settings.STATICHART_TIMERS = bulk(BATCH=size)
    with pytest.raises(ImproperlyConfigured, match="BATCH must be"):
        config()


@timer_function(delivery="bulk")
def pack(row, event):
    return current_timer().in_batch


class Packing(StateChart):
    packing = State(initial=True, invoke=pack)
    packed = State(final=True)

    done_invoke_packing = packing.to(packed, on="keep")

    def keep(self, data):
        self.model.shared = [data, current_timer().in_batch]


def test_neither_an_invoked_function_nor_a_step_that_may_lock_children_joins_a_batch(
    timer_clock, monkeypatch
):
    monkeypatch.setitem(CHARTS, "packing", Packing)
    monkeypatch.setattr(Run, "timer_delivery", "bulk")
    rows = [Run.objects.create(source="packing") for _ in range(3)]
    due("one")
    assert {job.attempts for job in timer_clock.advance("1s")} == {1}
    assert [Run.objects.get(pk=row.pk).datamodel for row in rows] == [{"shared": [False] * 2}] * 3


@pytest.mark.parametrize("event", ["one", "many"])
def test_a_batch_that_a_process_may_not_start_is_still_a_batch_afterwards(event, monkeypatch):
    answers = iter([False])
    monkeypatch.setattr(Seat, "start", lambda seat, event: next(answers, True))
    due(event, count=5)
    fire()
    assert hits() == [1] * 5
    assert TimerJob.objects.filter(in_batch=True).count() >= 4
