"""Promise 19, with real connections and real kills."""

import pytest

from statichart_timers._store import store_for
from statichart_timers._store.base import Sweep, TimerFilter
from statichart_timers._worker import attempt
from statichart_timers._worker.runners import BatchSizes
from statichart_timers._worker.seats import Seat
from statichart_timers.models import TimerJob
from tests.apps.purchases import books
from tests.apps.purchases.models import Charge, Parcel, Purchase, Result, Visit
from tests.support.gate import Gate
from tests.support.races import Caller, attempt_held_at, wait_for_lock_waiters
from tests.support.timers import fire, in_thread
from tests.support.waiting import wait_until

pytestmark = pytest.mark.django_db(transaction=True)
racing = pytest.mark.postgresql  # on SQLite, one side would simply wait for the other


@pytest.fixture
def gate(tmp_path):
    return Gate(tmp_path / "gate")


@pytest.fixture
def stopping_at(gate):
    return lambda place, **fields: Purchase.objects.create(
        stops_at=place, gate=str(gate.path), **fields
    )


def outcome():
    """Fire all that is left, check the books, and return the state that the purchase ended in."""
    wait_until(lambda: fire() is not None and not TimerJob.objects.filter(finished_at=None))
    assert [name for name, rows in books.wrongs().items() if rows] == []
    assert not TimerJob.objects.failed()
    return Purchase.objects.get().chart_states


def fire_one():
    store = store_for("default")
    [head] = store.upcoming(TimerFilter(), 0)
    sweep = Sweep(TimerFilter(), head.lane, head.position)
    return attempt.fire(store, sweep, Seat.alone(), BatchSizes(), lambda: False)


def shipping():
    """A purchase whose parcel is on its way for an hour."""
    purchase = Purchase.objects.create(shipping_ms=3_600_000)
    fire(), fire()  # the function, and then its result
    return purchase, Parcel.objects.get()


@racing
def test_a_function_starts_only_once_its_step_has_committed():
    with Caller() as caller:
        caller.do(Purchase.objects.create)
        fire()
        assert not Charge.objects.exists()
    assert (outcome(), Charge.objects.count()) == ("complete", 1)


@racing
def test_a_function_that_is_being_cancelled_is_not_claimed():
    purchase = Purchase.objects.create()
    with Caller() as caller:
        caller.do(purchase.send, "cancel")
        fire()
    assert (outcome(), Charge.objects.count()) == ("cancelled", 0)


@racing
def test_a_running_function_holds_up_neither_its_row_nor_the_rows_timers(stopping_at, gate):
    purchase = stopping_at("function")
    with attempt_held_at(gate):
        purchase.send("note")
        purchase.chart_post("note")
        fire()
        assert Purchase.objects.get().notes == 2
    assert outcome() == "complete"


@racing
@pytest.mark.parametrize("is_declined", [False, True])
def test_a_claimed_function_commits_its_writes_and_its_result_is_dropped(
    is_declined, stopping_at, gate
):
    purchase = stopping_at("function", is_declined=is_declined)
    with attempt_held_at(gate):
        purchase.send("cancel")
    assert (outcome(), Result.objects.count()) == ("cancelled", 0)
    assert Charge.objects.count() == (0 if is_declined else 1)


@racing
@pytest.mark.parametrize(("is_declined", "end"), [(False, "complete"), (True, "declined")])
def test_a_state_that_is_entered_again_takes_only_its_new_result(
    is_declined, end, stopping_at, gate
):
    purchase = stopping_at("function", is_declined=is_declined)
    first = purchase.visit_id
    with attempt_held_at(gate):
        purchase.send("again")
        TimerJob.objects.pending().suspend()  # so that the old result comes first
    fire()
    assert not Result.objects.exists()
    TimerJob.objects.all().resume()
    assert outcome() == end
    assert not Result.objects.filter(visit=first)


@racing
def test_a_result_that_waits_for_the_row_loses_to_the_exit():
    purchase = Purchase.objects.create()
    with Caller() as caller:
        caller.lock(purchase)
        [function] = in_thread(fire_one).result(30)  # it finds the row busy, and posts its result
        assert function.job.kind == "invocation"
        caller.do(purchase.send, "again")
        worker = in_thread(fire)
        wait_for_lock_waiters(1)
    worker.result(30)
    assert outcome() == "complete"
    assert TimerJob.objects.get(state="discarded", event="done.invoke").discard_status == (
        "superseded"
    )


@racing
def test_an_exit_that_waits_for_the_result_ends_what_that_step_started(stopping_at, gate):
    purchase = stopping_at("result of charging", shipping_ms=3_600_000)
    with Caller() as caller:
        with attempt_held_at(gate):
            cancelling = caller.start(purchase.send, "cancel")
            wait_for_lock_waiters(1)
        assert cancelling.result(30)
    assert (outcome(), Parcel.objects.get().chart_status) == ("cancelled", "done")


@racing
def test_a_child_that_ends_and_posts_while_its_parent_cancels_it_is_no_deadlock(stopping_at, gate):
    purchase = stopping_at("end of child", shipping_ms=3_600_000)
    fire(), fire()
    Parcel.objects.get().timers.all().make_due()
    with Caller() as caller:
        with attempt_held_at(gate):
            cancelling = caller.start(purchase.send, "cancel")  # it holds the parent, and waits
            wait_for_lock_waiters(1)
        assert cancelling.result(30)
    assert (outcome(), Parcel.objects.get().chart_states) == ("cancelled", "arrived")
    assert Result.objects.count() == 1  # that of the function alone
    assert not TimerJob.objects.filter(attempts__gt=1)


@racing
def test_a_child_that_waits_for_its_parents_cancel_takes_no_step():
    purchase, parcel = shipping()
    with Caller() as caller:
        caller.do(purchase.send, "cancel")
        arriving = in_thread(parcel.send, "arrive")
        wait_for_lock_waiters(1)
    assert not arriving.result(30)
    assert (outcome(), Parcel.objects.get().chart_states) == ("cancelled", "")


@racing
def test_a_child_ends_and_posts_without_its_parents_lock():
    purchase, parcel = shipping()
    with Caller() as caller:
        caller.do(purchase.send, "note")
        assert in_thread(parcel.send, "arrive").result(30)
    parcel.timers.all().make_due()  # its own delayed "arrive", which is discarded
    assert (outcome(), Purchase.objects.get().notes) == ("complete", 2)


@racing
def test_a_cascade_that_deletes_a_child_first_does_not_deadlock_with_a_step():
    purchase, _ = shipping()
    with Caller() as caller:
        caller.do(purchase.send, "note")
        deleting = in_thread(Purchase.objects.all().delete)
        wait_for_lock_waiters(1)
        caller.do(purchase.send, "again")  # which locks the child
        caller.do(lambda: Parcel.objects.latest("pk").delete())
    deleting.result(30)
    TimerJob.objects.all().make_due()
    fire()
    assert not Purchase.objects.all()
    assert not Parcel.objects.all()
    assert not TimerJob.objects.pending()
    assert not TimerJob.objects.failed()


@racing
@pytest.mark.parametrize("how", ["row", "queryset", "cascade"])
def test_a_row_is_deleted_while_a_step_starts_a_child(how):
    purchase, _ = shipping()
    doomed = {"row": Purchase.objects.get(), "queryset": Purchase.objects.all()}
    with Caller() as caller:
        caller.do(purchase.send, "again")
        deleting = in_thread(doomed.get(how, Visit.objects.all()).delete)
        wait_for_lock_waiters(1)
    deleting.result(30)
    assert (Purchase.objects.count(), Parcel.objects.count()) == (0, 0)
    assert not TimerJob.objects.filter(event="arrive").pending()


@pytest.mark.parametrize(
    "place",
    [
        "function",
        "result of charging",
        "failure",
        "start of child",
        "end of child",
        "result of shipping",
    ],
)
def test_a_worker_is_killed_at_each_handover(place, stopping_at, gate, start_cluster):
    start_cluster()
    is_declined = place == "failure"
    stopping_at(place, is_declined=is_declined)
    gate.reached().kill()
    wait_until(lambda: Purchase.objects.get().chart_status == "done", timeout=60)
    assert outcome() == ("declined" if is_declined else "complete")
    assert TimerJob.objects.filter(last_error__startswith="WorkerLost").count() == 1
    counts = [model.objects.count() for model in (Visit, Result, Charge, Parcel)]
    assert counts == ([1, 1, 0, 0] if is_declined else [2, 2, 1, 1])


def test_a_cluster_finishes_many_workflows_side_by_side(start_cluster):
    """The small twin of the workflows in benchmarks/."""
    for _ in range(20):
        Purchase.objects.create()
    start_cluster()
    wait_until(lambda: not Purchase.objects.exclude(chart_status="done"), timeout=90, every=0.2)
    assert [name for name, rows in books.wrongs().items() if rows] == []
    assert Purchase.objects.in_state("complete").count() == 20
