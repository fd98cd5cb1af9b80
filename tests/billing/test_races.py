"""Promises 16 and 17, where a caller and a running attempt meet on real connections."""

from datetime import timedelta
from itertools import product

import pytest
from django.db import transaction
from django.db.models import F
from django.utils import timezone

from statichart_timers._store import clock as store_clock
from statichart_timers._store.postgresql import PostgreSQLStore
from statichart_timers._worker import upkeep
from statichart_timers._worker.rescue import settle_late_cancels
from statichart_timers.models import TimerJob, TimerQuerySet
from statichart_timers.models._late_cancel import LateCancel
from statichart_timers.schedules import Every
from tests.apps.plans.models import Script
from tests.support.races import Caller, attempt_held_at
from tests.support.timers import fire, fresh, in_thread, wait_for_lock_waiter

from .entries import entries, january, states

pytestmark = [pytest.mark.postgresql, pytest.mark.django_db(transaction=True)]
timers = TimerJob.objects
HOUR = timedelta(hours=1)

LATE_CALLS = {
    "cancel": lambda plan: plan.timers.cancel("t"),
    "cancel_pending": lambda plan: plan.timers.all().cancel_pending(),
    "cancel_many": lambda plan: timers.cancel_many([plan], "t"),
    "arm": lambda plan: plan.timers.arm("new", after="9h", send_id="t"),
    "arm_many": lambda plan: timers.arm_many([plan], "new", after="9h", send_id="t"),
}
#: For each timer that can follow an attempt: the event, the handler's last steps, and the rule.
FOLLOW_UPS = {
    "successor": ("renew", [], "1h"),
    "successor of a failure": ("renew", [["decline"]], "1h"),
    "failure step": ("charge", [["decline"]], None),
    "failure step of a series": ("charge", [["decline"]], "1h"),
}
each_pair = pytest.mark.parametrize(
    ("call", "follow_up"),
    [
        *product(LATE_CALLS, ["successor", "failure step"]),
        *product(["cancel"], ["successor of a failure", "failure step of a series"]),
    ],
)


@pytest.fixture(autouse=True)
def upkeep_only_when_called(monkeypatch):
    monkeypatch.setattr(upkeep, "settle_late_cancels", lambda database: None)


def settle():
    settle_late_cancels("default")


def arm_gated(plan, gate, follow_up="successor", **options):
    event, steps, every = FOLLOW_UPS[follow_up]
    plan.will(gate.step, *steps)
    return plan.timers.arm(event, after="0s", send_id="t", **{"every": every, **options})


def make_follow_ups_due():
    """Not by `make_due()`, which knows that they were cancelled."""
    timers.exclude(event="new").filter(state="scheduled").update(run_at=timezone.now() - HOUR)


def assert_nothing_follows(plan, call):
    wanted = ["new"] if "arm" in call else []
    assert [job.event for job in timers.pending()] == wanted
    written = entries()
    plan.will()
    make_follow_ups_due()
    fire()
    settle()
    assert entries() == written
    assert [job.event for job in timers.filter(finished_at=None)] == wanted
    assert (timers.all().retry(), LateCancel.objects.count()) == (0, 0)


@each_pair
def test_after_a_late_call_has_committed_the_attempt_stores_nothing(plan, gate, call, follow_up):
    job = arm_gated(plan, gate, follow_up)
    with attempt_held_at(gate):
        LATE_CALLS[call](plan)
        settle()  # which has to keep the record while the attempt runs
    assert list(timers.exclude(event="new")) == [job]
    assert fresh(job).state == ("delivered" if follow_up == "successor" else "cancelled")
    assert fresh(job).dismissed_at is None
    assert_nothing_follows(plan, call)


@each_pair
@pytest.mark.parametrize("with_upkeep", [False, True])
def test_a_late_call_that_commits_second_reaches_what_the_attempt_stored(
    plan, gate, call, follow_up, with_upkeep
):
    job = arm_gated(plan, gate, follow_up)
    with Caller() as caller:
        with attempt_held_at(gate):
            caller.do(LATE_CALLS[call], plan)
        [stored] = timers.pending()  # and the attempt has not waited for the caller
        assert stored != job
        if with_upkeep:
            settle()
    if with_upkeep:
        settle()
        assert fresh(stored).state == "cancelled"
    assert_nothing_follows(plan, call)
    assert (fresh(stored).state, fresh(stored).attempts) == ("cancelled", 0)


@pytest.mark.parametrize(("call", "follow_up"), [("cancel", "successor"), ("arm", "failure step")])
def test_a_late_call_reaches_a_follow_up_that_waits_for_the_callers_row(
    plan, gate, call, follow_up
):
    arm_gated(plan, gate, follow_up)
    with Caller() as caller:
        with attempt_held_at(gate):
            caller.do(LATE_CALLS[call], plan)
        [stored], written = timers.pending(), entries()
        plan.will()
        caller.lock(plan)
        make_follow_ups_due()
        worker = in_thread(fire)
        wait_for_lock_waiter()
    worker.result(30)
    assert (fresh(stored).discard_status, entries()) == ("superseded", written)
    assert_nothing_follows(plan, call)


def test_a_late_cancel_reaches_a_series_that_has_gone_on_meanwhile(plan, gate):
    arm_gated(plan, gate)
    with Caller() as caller:
        with attempt_held_at(gate):
            caller.do(plan.timers.cancel, "t")
        plan.will()
        for _ in range(2):
            make_follow_ups_due()
            fire()
        assert states(plan) == ["delivered"] * 3 + ["scheduled"]
    assert_nothing_follows(plan, "cancel")


def test_upkeep_keeps_a_late_cancel_while_a_later_occurrence_runs(plan, gate):
    arm_gated(plan, gate)
    with Caller() as caller:
        with attempt_held_at(gate):
            caller.do(plan.timers.cancel, "t")
        make_follow_ups_due()
        second_attempt = attempt_held_at(gate)
        second_attempt.__enter__()
    settle()
    second_attempt.__exit__(None, None, None)
    assert [job.state for job in timers.exclude(event="new")] == ["delivered"] * 2
    assert_nothing_follows(plan, "cancel")


def test_upkeep_neither_waits_for_a_locked_follow_up_nor_forgets_it(plan, gate):
    arm_gated(plan, gate)
    with Caller() as canceller, attempt_held_at(gate):
        canceller.do(plan.timers.cancel, "t")
    with Caller() as caller:
        caller.lock(timers.get(state="scheduled"))
        in_thread(settle).result(30)
    assert_nothing_follows(plan, "cancel")


def test_cancel_pending_reaches_a_series_that_fires_between_its_look_and_its_change(
    plan, monkeypatch
):
    plan.timers.arm("renew", after="0s", every="1h")
    cancel = TimerQuerySet._cancel

    def fire_first(*arguments):
        in_thread(fire).result(30)
        return cancel(*arguments)

    monkeypatch.setattr(TimerQuerySet, "_cancel", fire_first)
    assert plan.timers.all().cancel_pending() == 0
    assert states(plan) == ["delivered", "scheduled"]
    assert_nothing_follows(plan, "cancel")


def test_a_late_cancel_that_rolls_back_leaves_the_series_alone(plan, gate):
    arm_gated(plan, gate)
    with Caller() as caller, attempt_held_at(gate):
        caller.do(plan.timers.cancel, "t")
        caller.do(transaction.set_rollback, True)
    settle()
    assert (states(plan), timers.pending().count()) == (["delivered", "scheduled"], 1)


def test_a_series_that_is_armed_after_a_late_cancel_is_not_reached_by_it(plan, gate):
    arm_gated(plan, gate)
    with Caller() as caller, attempt_held_at(gate):
        caller.do(plan.timers.cancel, "t")
    plan.will().timers.arm("renew", after="0s", every="1h", send_id="t")
    fire()
    settle()
    assert states(plan) == ["delivered", "cancelled", "delivered", "scheduled"]


@pytest.mark.parametrize(
    ("call", "follow_up"), [("arm", "successor"), ("arm_many", "failure step")]
)
def test_an_attempt_does_not_wait_for_an_arm_whose_caller_waits_for_its_row(
    plan, gate, call, follow_up
):
    job = arm_gated(plan, gate, follow_up)
    with Caller() as caller:
        with attempt_held_at(gate):
            caller.do(LATE_CALLS[call], plan)
            locked = caller.start(plan.save)
            wait_for_lock_waiter()
        locked.result(30)
    assert "deadlock" not in fresh(job).last_error
    assert_nothing_follows(plan, call)


# Suspending and resuming.


@pytest.fixture(params=["caller first", "attempt first"])
def race(request, gate, monkeypatch):
    """Makes a call as an attempt ends. One has changed the timer's row, and the other waits."""
    record = PostgreSQLStore.record

    def record_and_wait(*arguments):
        changes = record(*arguments)
        Script().gate(gate.path)
        return changes

    def caller_first(call):
        with Caller() as caller:
            count = caller.do(call)
            gate.open()
            wait_for_lock_waiter()
        return count

    def attempt_first(call):
        monkeypatch.setattr(PostgreSQLStore, "record", record_and_wait)
        gate.open()
        gate.reached()
        called = in_thread(call)
        wait_for_lock_waiter()
        gate.open()
        return called.result(30)

    return caller_first if request.param == "caller first" else attempt_first


@pytest.mark.parametrize("follow_up", [name for name in FOLLOW_UPS if name != "failure step"])
def test_a_suspension_that_meets_a_running_occurrence_carries_to_what_follows(
    plan, gate, race, follow_up
):
    arm_gated(plan, gate, follow_up)
    with attempt_held_at(gate):
        assert race(lambda: plan.timers.suspend("t")) == 1
    assert states(plan)[1:] == ["suspended"]
    assert plan.timers.resume("t") == 1
    assert states(plan)[1:] == ["scheduled"]


@pytest.mark.parametrize("step", [["throw"], ["snooze", "1m"]])
def test_a_suspension_carries_to_the_next_try_of_a_running_occurrence(plan, gate, race, step):
    arm_gated(plan, gate)
    plan.will(gate.step, step)
    with attempt_held_at(gate):
        assert race(lambda: plan.timers.suspend("t")) == 1
    assert states(plan) == ["suspended"]


def test_resuming_a_running_occurrence_reaches_its_successor(plan, gate, race):
    job = arm_gated(plan, gate)
    with attempt_held_at(gate):
        plan.timers.suspend("t")
        assert race(lambda: plan.timers.resume("t")) == 1
    assert states(plan) == ["delivered", "scheduled"]
    assert plan.timers.due_at("t") == job.due_at + HOUR


@pytest.mark.parametrize("call", ["arm", "arm_many"])
def test_a_late_arm_keeps_the_suspension_of_a_running_occurrence(plan, gate, call):
    arm_gated(plan, gate)
    with attempt_held_at(gate):
        plan.timers.suspend("t")
        LATE_CALLS[call](plan)
    assert states(plan) == ["delivered", "suspended"]


@pytest.mark.parametrize(
    ("follow_up", "until", "later"),
    [
        ("successor", None, [january(7, 12)]),
        ("successor", january(7, 11), []),
        ("successor of a failure", None, [january(7, 12)]),
        ("failure step of a series", None, [january(7, 12)]),
    ],
)
def test_a_suspension_that_begins_and_ends_during_one_attempt_still_skips(
    plan, gate, monkeypatch, follow_up, until, later
):
    monkeypatch.setattr(store_clock, "virtual_now", january(7))
    arm_gated(plan, gate, follow_up, every=Every("1h", until=until))
    with attempt_held_at(gate):
        plan.timers.suspend("t")
        monkeypatch.setattr(store_clock, "virtual_now", january(7, 11, 30))
        plan.timers.resume("t")
    plan.will()
    fire()
    assert [(job.due_at, job.run_at) for job in timers.pending()] == [(at, at) for at in later]
    assert not timers.filter(due_at__gt=january(7), due_at__lt=january(7, 11, 30))


def test_an_attempt_that_has_lost_its_claim_stores_no_follow_up(plan, gate):
    job = arm_gated(plan, gate)
    with attempt_held_at(gate):
        timers.filter(pk=job.pk).update(claim=F("claim") - 1)  # as if another worker had it now
    assert (states(plan), entries()) == (["executing"], [])


@pytest.mark.parametrize("call", ["cancel", "cancel_many", "cancel_pending"])
def test_a_second_cancel_does_not_count_what_a_late_one_has_reached(plan, gate, call):
    arm_gated(plan, gate)
    with Caller() as caller, attempt_held_at(gate):
        caller.do(plan.timers.cancel, "t")
    assert (states(plan), LATE_CALLS[call](plan)) == (["delivered", "scheduled"], 0)
