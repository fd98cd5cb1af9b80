"""Promise 20: slow work does not hold up other work, and waiting for a row spends no attempt."""

import random
import time
from io import StringIO
from itertools import count

import pytest
from django.core.management import call_command
from django.db import transaction
from django.db.models import Count

from statichart_timers._kinds import rows
from statichart_timers._worker.seats import Seat, Team
from statichart_timers.models import TimerJob
from tests.apps.core.models import Device
from tests.apps.plans.models import Plan
from tests.support.gate import Gate
from tests.support.races import Caller
from tests.support.timers import (
    deliveries,
    effect,
    effects,
    fire,
    fresh,
    in_thread,
    scripted,
    wait_for_state,
)
from tests.support.waiting import wait_until

timers = TimerJob.objects
numbers = count()


def lateness_of_a_quick_timer(event="quick"):
    job = wait_for_state(scripted(f"quick {next(numbers)}", event=event, delay_ms=100), "delivered")
    return (job.attempted_at - job.due_at).total_seconds()


@pytest.mark.postgresql
@pytest.mark.parametrize("seconds", [0.3, 60])
def test_a_backlog_of_one_slow_event_holds_up_no_other(seconds, start_cluster, backlog):
    backlog(scopes=3000, steps=[["sleep", seconds]])
    start_cluster()
    running = timers.filter(event="tick", state="executing")
    wait_until(lambda: running.count() == 2)
    assert max(lateness_of_a_quick_timer() for _ in range(3)) < 2
    assert wait_until(running.count) <= 2


@pytest.mark.postgresql
def test_rows_that_stay_locked_past_the_timeout_hold_up_nothing_and_spend_no_attempt(
    start_cluster, settings
):
    settings.STATICHART_TIMERS = deliveries()
    settings.STATICHART_TIMERS["DELIVERIES"]["default"] = {"TIMEOUT": 1, "MAX_ATTEMPTS": 1}
    start_cluster()
    *locked, free = Device.objects.bulk_create(Device() for _ in range(31))
    with Caller() as caller:
        caller.do(list, Device.objects.exclude(pk=free.pk).select_for_update())
        timers.arm_many(locked, "offline", after="0s")
        timers.arm_many(locked, "unplugged", after="0s")
        began = time.monotonic()
        assert lateness_of_a_quick_timer() < 2
        wait_for_state(free.timers.arm("offline", after="0s"), "delivered", timeout=15)
        time.sleep(max(0, began + 2 - time.monotonic()))
    wait_until(lambda: not timers.filter(finished_at=None), timeout=10, every=0.1)
    assert set(timers.values_list("state", "attempts", "last_error")) == {("delivered", 1, "")}
    for device in locked:
        in_order = device.timers.all().order_by("finished_at").values_list("event", flat=True)
        assert list(in_order) == ["offline", "unplugged"]


@pytest.mark.postgresql
@pytest.mark.django_db(transaction=True)
def test_a_timer_that_waits_for_its_row_is_pending_and_says_so(timer_clock, monkeypatch):
    monkeypatch.setattr(rows, "LOCK_WAIT", 0.05)
    device = Device.objects.create()
    job = device.timers.arm("offline", after="1h")
    with Caller() as caller:
        caller.lock(device)
        assert timer_clock.advance("1h") == []
        assert (fresh(job).attempts, fresh(job).run_at) == (0, job.due_at)
        assert timers.pending().overdue().count() == 1
        call_command("timers_show", job.pk, stdout=(shown := StringIO()))
        assert "waits for its row" in shown.getvalue()
    timer_clock.advance("1s")
    assert timer_clock.advance("0s") == [job]


@pytest.mark.postgresql
@pytest.mark.django_db(transaction=True)
def test_timers_fire_waits_for_a_row_that_is_locked_for_a_moment(monkeypatch):
    monkeypatch.setattr(rows, "LOCK_WAIT", 0.01)
    device = Device.objects.create()
    job = device.timers.arm("offline", after="0s")
    with Caller() as caller:
        caller.lock(device)
        firing = in_thread(fire)
        wait_until(lambda: fresh(job).wait_until)
    assert "1 delivered" in firing.result(30)


@pytest.mark.postgresql
def test_an_open_suspension_of_running_occurrences_holds_up_only_their_scopes(
    start_cluster, settings, tmp_path
):
    settings.STATICHART_TIMERS = {"DELIVERIES": {"default": {"TIMEOUT": 2}}}
    start_cluster()
    gates = [Gate(tmp_path / name) for name in "ab"]
    plans = [Plan.objects.create().will(gate.step) for gate in gates]
    with transaction.atomic():
        jobs = [plan.timers.arm("renew", after="0s", every="1h") for plan in plans]
    for gate in gates:
        gate.reached()
    with Caller() as caller:
        assert caller.do(timers.all().suspend) == 2
        began = time.monotonic()
        for gate in gates:
            gate.open()
        other = Plan.objects.create().timers.arm("renew", after="0s")
        wait_for_state(other, "delivered", timeout=4)
        time.sleep(began + 6 - time.monotonic())  # past the moments at which an overrun is ended
    assert [wait_for_state(job, "delivered").attempts for job in jobs] == [1, 1]
    assert timers.filter(state="suspended").count() == 2


@pytest.mark.postgresql
def test_batches_that_contend_for_shared_rows_shrink(start_cluster, settings):
    settings.STATICHART_TIMERS = deliveries(BATCH=50)
    shared = Device.objects.bulk_create(Device() for _ in range(4))
    add = f"UPDATE {Device._meta.db_table} SET times_offline = times_offline + 1 WHERE id = %d"
    chance = random.Random(1)
    cluster = start_cluster()
    pairs = [(f"s{n}", effect(data=[["sql", add % chance.choice(shared).pk]])) for n in range(600)]
    timers.schedule_many(pairs, delivery="script")
    wait_until(lambda: not timers.filter(finished_at=None).exists(), every=0.1)
    assert sum(Device.objects.values_list("times_offline", flat=True)) == len(effects()) == 600
    assert dict(timers.values_list("attempts").annotate(Count("pk"))) == {1: 600}
    assert 1 <= cluster.log.count("A batch failed") <= 3  # once in each process, at most


@pytest.mark.once
def test_the_last_free_process_refuses_the_event_that_all_others_are_in():
    team = Team(3)
    first, second, last = (Seat(team, number) for number in range(3))
    # As when the first took a slow timer while it was the spare, and the others were elsewhere.
    assert [seat.start(event) for seat, event in [(first, "slow"), (second, "a"), (last, "b")]] == [
        True
    ] * 3
    assert (second.start("slow"), last.start("slow")) == (True, False)
    last.end_turn(0)
    assert (last.wait_for_turn(poll=1), last.is_spare, last.others_events()) == (
        True,
        True,
        ["slow"],
    )
