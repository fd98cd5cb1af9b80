"""Promise 18 and the bulk calls, where they meet callers and each other on real connections."""

from datetime import timedelta
from functools import partial

import pytest
from django.db import transaction
from django.db.models import F
from django.utils import timezone

from statichart_timers._store import store_for
from statichart_timers._store.base import TimerFilter
from statichart_timers._store.postgresql import PostgreSQLStore
from statichart_timers._worker import upkeep
from statichart_timers._worker.loop import Worker
from statichart_timers._worker.rescue import rescue
from statichart_timers._worker.runners import batch
from statichart_timers.models import TimerJob
from tests.apps.coupons.models import Coupon, Script
from tests.support.races import Caller, attempt_held_at, lock, wait_for_lock_waiters
from tests.support.sql import sql
from tests.support.timers import fire, in_thread, together, wait_for_lock_waiter
from tests.support.waiting import wait_until

from .coupons import calls, due, hits, outcomes

pytestmark = [pytest.mark.postgresql, pytest.mark.django_db(transaction=True)]
timers = TimerJob.objects
DONE = ("delivered", 1)
either_handler = pytest.mark.parametrize("event", ["one", "many"])


def stop_at_first(monkeypatch, gate):
    """The next batch waits at the gate, with every member claimed and no row locked."""
    groups = batch._groups

    def wait_once(jobs):
        monkeypatch.setattr(batch, "_groups", groups)
        Script().gate(gate.path)
        return groups(jobs)

    monkeypatch.setattr(batch, "_groups", wait_once)


@either_handler
def test_a_batch_does_not_wait_for_a_row_that_a_caller_has_locked(event):
    due(event)
    with Caller() as caller:
        caller.lock(Coupon(pk=2))
        worker = in_thread(fire)
        wait_for_lock_waiter()  # alone, after the others have committed
        assert hits() == [1, 0, 1]
        caller.lock(Coupon(pk=1))
    worker.result(30)
    assert (hits(), outcomes()) == ([1, 1, 1], [DONE] * 3)


@either_handler
def test_a_caller_that_has_locked_a_members_row_can_still_cancel_it(event):
    due(event)
    with Caller() as caller:
        caller.lock(Coupon(pk=2))
        worker = in_thread(fire)
        wait_for_lock_waiter()
        caller.do(Coupon(pk=2).timers.cancel, event)
    worker.result(30)
    assert (hits(), outcomes()) == ([1, 0, 1], [DONE, ("discarded", 1), DONE])


@either_handler
@pytest.mark.parametrize(
    "call",
    [
        lambda rows: timers.cancel_many(rows, "t"),
        lambda rows: timers.arm_many(rows, "one", after="1h", send_id="t"),
    ],
    ids=["cancel_many", "arm_many"],
)
def test_a_late_bulk_call_wins_against_the_members_that_have_not_run(
    gate, monkeypatch, event, call
):
    due(event, count=4, send_id="t")
    stop_at_first(monkeypatch, gate)
    with attempt_held_at(gate):
        call(Coupon.objects.filter(pk__in=[1, 3]))
    assert hits() == [0, 1, 0, 1]


def test_a_batch_handler_does_not_get_a_successor_that_a_late_cancel_has_reached(gate, monkeypatch):
    monkeypatch.setattr(upkeep, "settle_late_cancels", lambda database: None)
    due("many", every="1h")
    stop_at_first(monkeypatch, gate)
    with Caller() as caller, attempt_held_at(gate):
        caller.do(Coupon(pk=2).timers.cancel, "many")
    timers.filter(state="scheduled").update(run_at=F("run_at") - timedelta(hours=1))
    fire()
    assert (calls(), timers.pending().count()) == ([[1, 2, 3], [1, 3]], 2)


def test_a_late_cancel_ends_the_series_of_a_member_that_has_already_run(gate):
    due("one", None, None, [gate.step], every="1h")
    with attempt_held_at(gate):
        Coupon(pk=1).timers.cancel("one")
        Coupon(pk=2).timers.suspend("one")
    assert hits() == [1, 1, 1]
    assert list(
        timers.filter(finished_at=None).order_by("scope").values_list("scope", "state")
    ) == [
        (Coupon(pk=2).timer_scope, "suspended"),
        (Coupon(pk=3).timer_scope, "scheduled"),
    ]


@either_handler
def test_a_deadlock_spends_no_attempt(gate, event):
    """The second member's handler wants a row of the caller's, who wants the first member's."""
    victim = ["sql", "SET LOCAL deadlock_timeout = '50ms'"]
    due(event, None, [["in_batch", *gate.step], victim, ["edit", 9, "edited"]])
    other = Coupon.objects.create(pk=9)
    with Caller() as caller:
        caller.do(sql, "SET LOCAL deadlock_timeout = '100s'")
        caller.lock(other)
        worker = in_thread(fire)
        gate.reached()
        locked = caller.start(lock, Coupon(pk=1))
        wait_for_lock_waiter()
        gate.open()
        locked.result(30)
    worker.result(30)
    assert (hits(), outcomes()) == ([1, 1, 1, 0], [DONE] * 3)


@pytest.mark.parametrize("every", [None, "1h"])
def test_a_batch_gives_way_to_a_caller_that_holds_a_members_timer(gate, every):
    """As one does that suspends a series. Here PostgreSQL would take 100 s to find the deadlock."""
    patient = ["sql", "SET LOCAL deadlock_timeout = '100s'"]
    due("one", None, [patient], [["in_batch", *gate.step]], every=every)
    with Caller() as caller:
        worker = in_thread(fire)
        gate.reached()
        caller.do(timers.filter(scope=Coupon(pk=1).timer_scope).update, last_error="")
        caller.do(sql, patient[1])
        gate.open()
        assert caller.lock(Coupon(pk=2)).hits == 0
    worker.result(30)
    assert (hits(), outcomes()[:3]) == ([1, 1, 1], [DONE] * 3)


@either_handler
def test_two_workers_and_callers_that_lock_rows_in_the_opposite_order_never_deadlock(event, caplog):
    due(event, count=40)

    def work(index):
        if index < 2:
            worker = Worker("default", TimerFilter())
            return wait_until(lambda: worker.drain() and not timers.filter(finished_at=None), 60)
        while timers.filter(finished_at=None):
            with transaction.atomic():
                for pk in range(40, 0, -3):
                    lock(Coupon(pk=pk))
        return None

    together(4, work)
    assert (hits(), outcomes()) == ([1] * 40, [DONE] * 40)
    assert "OperationalError" not in caplog.text


def test_a_batch_passes_over_a_timer_that_a_caller_is_changing_and_keeps_its_scopes_order():
    due("many")
    Coupon(pk=2).timers.arm("one", after="0s")
    with Caller() as caller:
        caller.do(Coupon(pk=2).timers.reschedule, "many", by="-1m")
        in_thread(fire).result(30)
        assert calls() == [[1, 3]]
    fire()
    assert list(timers.order_by("finished_at").values_list("event", flat=True))[2:] == [
        "many",
        "one",
    ]


def test_rescue_leaves_every_member_of_a_living_batch_alone(gate, monkeypatch):
    monkeypatch.setattr(PostgreSQLStore, "orphan_after", timedelta(0))
    due("one", [gate.step])
    with attempt_held_at(gate):
        rescue(store_for("default"))
        assert outcomes() == [("executing", 1)] * 3
    assert outcomes() == [DONE] * 3


@either_handler
def test_a_batch_that_has_lost_one_claim_commits_nothing(gate, event):
    due(event, [gate.step])
    with attempt_held_at(gate):
        timers.filter(scope=Coupon(pk=2).timer_scope).update(claim=7)
    assert (hits(), outcomes()) == ([0] * 3, [("available", 0), ("executing", 1), ("available", 0)])


# The bulk calls.

SINGLE = {
    "arm": lambda row: row.timers.arm("one", after="2h"),
    "cancel": lambda row: row.timers.cancel("one"),
}
BULK = {
    "arm": lambda rows: timers.arm_many(rows, "one", after="3h"),
    "cancel": lambda rows: timers.cancel_many(rows, "one"),
    "reschedule": lambda rows: timers.all().reschedule(by="4h"),
}


def hours_left(row):
    return [
        round((job.due_at - timezone.now()) / timedelta(hours=1))
        for job in row.timers.all().pending()
    ]


@pytest.mark.parametrize(
    ("single", "many", "single_first", "bulk_first"),
    [
        ("arm", "arm", [3], [2]),
        ("arm", "cancel", [], [2]),
        ("arm", "reschedule", [6], [2]),
        ("cancel", "arm", [3], []),
        ("cancel", "cancel", [], []),
        ("cancel", "reschedule", [], []),
    ],
)
def test_a_bulk_call_and_a_single_one_take_effect_in_the_order_of_their_commits(
    single, many, single_first, bulk_first
):
    rows = Coupon.objects.bulk_create(Coupon(pk=pk) for pk in (1, 2, 3))
    one, all_ = partial(SINGLE[single], rows[1]), partial(BULK[many], rows)
    for first, second, left in (one, all_, single_first), (all_, one, bulk_first):
        timers.arm_many(rows, "one", after="1h")
        with Caller() as caller:
            caller.do(first)
            waiting = in_thread(second)
            wait_for_lock_waiter()
        waiting.result(30)
        assert hours_left(rows[1]) == left


@pytest.mark.parametrize("once", [False, True])
def test_a_bulk_arm_waits_for_a_single_one_and_leaves_one_timer(once):
    rows = Coupon.objects.bulk_create(Coupon(pk=pk) for pk in (1, 2))
    with Caller() as caller:
        caller.do(SINGLE["arm"], rows[1])
        armed = in_thread(partial(timers.arm_many, rows, "one", after="3h", once=once))
        wait_for_lock_waiter()
    assert (armed.result(30), hours_left(rows[1])) == ((1, [2]) if once else (2, [3]))


def test_a_bulk_arm_once_sees_a_timer_that_was_stored_and_fired_while_it_waited():
    rows = Coupon.objects.bulk_create(Coupon(pk=pk) for pk in (1, 2))
    with Caller() as caller:
        caller.do(SINGLE["arm"], rows[0])
        armed = in_thread(partial(timers.arm_many, rows, "one", after="3h", once=True))
        wait_for_lock_waiter()
        rows[1].timers.arm("one", after="0s")
        fire()
    assert (armed.result(30), hours_left(rows[1]), hits()) == (0, [], [0, 1])


@pytest.mark.parametrize(
    ("first", "second"), [("arm", "arm"), ("arm", "cancel"), ("cancel", "arm")]
)
def test_two_bulk_calls_lock_in_one_order(first, second):
    """Both stop at the middle row. In opposite orders, each would hold what the other needs."""
    rows = Coupon.objects.bulk_create(Coupon(pk=pk) for pk in (8, 9, 10))
    for row in reversed(rows):
        row.timers.arm("one", after="1h")
    with Caller() as caller:
        caller.lock(rows[1].timers.all().get())
        one = in_thread(BULK[first], rows)
        wait_for_lock_waiters(1)
        other = in_thread(BULK[second], rows[::-1])
        wait_for_lock_waiters(2)
    assert (one.result(30), other.result(30)) == (3, 3)


@either_handler
def test_reschedule_leaves_running_members_alone_and_a_batch_leaves_moved_timers_alone(gate, event):
    due(event, [gate.step], count=12)
    with Caller() as caller:
        with attempt_held_at(gate):
            assert caller.do(BULK["reschedule"], None) == 2
        in_thread(fire).result(30)
    fire()
    assert (hits(), timers.pending().count()) == ([1] * 10 + [0] * 2, 2)


def test_a_busy_scope_keeps_no_batch_from_forming(gate):
    Coupon.objects.create(pk=9).timers.arm("one", after="0s", data=[gate.step])
    with attempt_held_at(gate):
        due("many")
        Coupon(pk=9).timers.arm("many", after="0s")
        in_thread(fire).result(30)
    assert [1, 2, 3] in calls()
