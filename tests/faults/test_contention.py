"""Callers and several clusters, in the same scopes at once. The soak does the same at random."""

import time
from contextlib import suppress

import psutil
import pytest
from django.db import OperationalError, transaction

from statichart_timers.models import TimerJob
from tests.apps.core.models import Device
from tests.support.sql import sql
from tests.support.timers import (
    effects,
    fresh,
    scripted,
    wait_for_lock_waiter,
    wait_for_state,
)
from tests.support.waiting import wait_until

pytestmark = pytest.mark.postgresql
timers = TimerJob.objects


def test_three_clusters_keep_each_scopes_order(start_cluster, backlog, route):
    for _ in range(3):
        start_cluster(database=route)
    jobs = backlog(scopes=8, each=150)
    wait_until(lambda: not timers.filter(finished_at=None).exists(), timeout=90, every=0.1)
    scope_of = {job.pk: job.scope for job in jobs}
    assert sorted(effects(), key=scope_of.get) == [job.pk for job in jobs]


@pytest.mark.parametrize("commits", [True, False])
def test_a_scope_waits_for_the_outcome_of_an_open_cancel(commits, start_cluster):
    start_cluster()
    head = scripted("s", send_id="head", delay_ms=1000)
    second = scripted("s", ordinal=2, delay_ms=1000)
    elsewhere = scripted("elsewhere", delay_ms=1500)
    with transaction.atomic():
        assert timers.cancel("s", "head") == 1
        wait_for_state(elsewhere, "delivered")
        assert fresh(second).state == "scheduled"
        transaction.set_rollback(not commits)
    wait_for_state(second, "delivered", timeout=5)
    assert effects() == [elsewhere.pk, *([] if commits else [head.pk]), second.pk]


def test_a_caller_who_locks_the_row_first_wins_without_a_deadlock(start_cluster, route):
    start_cluster(database=route)
    device = Device.objects.create()
    old = device.timers.arm("offline", after="500ms")
    with transaction.atomic():
        Device.objects.select_for_update().get()
        wait_for_lock_waiter()
        device.timers.arm("offline", after="1h")
        device.timers.cancel("unplugged")
    wait_until(lambda: fresh(old).finished_at)
    # It was still waiting for the row, or had just been put back.
    assert (fresh(old).state, fresh(old).discard_status) in {
        ("discarded", "superseded"),
        ("cancelled", ""),
    }
    assert Device.objects.get().times_offline == 0


@pytest.mark.parametrize("victim", ["caller", "delivery"])
def test_a_deadlock_with_a_caller_who_locks_the_row_last_loses_nothing(
    victim, start_cluster, new_gate
):
    """The caller holds a timer and wants the row. The delivery holds the row, and wants that
    timer. PostgreSQL ends whichever has waited longer."""
    device, gate = Device.objects.create(), new_gate("gate")
    other = scripted("s", ordinal=2, send_id="other", delay_ms=3_600_000)
    count = f"UPDATE {Device._meta.db_table} SET times_offline = times_offline + 1"
    pause = ["sleep", 0.3 if victim == "caller" else 0]
    job = scripted("s", ["sql", count], ["first_time", *gate.step], pause, ["cancel", "other"])
    start_cluster()
    gate.reached()
    committed = False
    with suppress(OperationalError):
        with transaction.atomic():
            timers.cancel("s", "other")
            gate.open()
            if victim == "delivery":
                sql("SET LOCAL deadlock_timeout = '30s'")
                wait_for_lock_waiter()
            else:
                sql("SET LOCAL deadlock_timeout = '900ms'")
            Device.objects.filter(pk=device.pk).update(hidden=True)
        committed = True
    job = wait_for_state(job, "delivered")
    device = Device._base_manager.get()
    assert committed == device.hidden == (victim == "delivery")
    assert (job.attempts, "deadlock" in job.last_error) == (1 + committed, committed)
    assert (device.times_offline, effects(), fresh(other).state) == (1, [job.pk], "cancelled")


@pytest.mark.parametrize("blocker", ["a running delivery", "an open cancel"])
def test_a_blocked_scope_makes_no_process_spin(blocker, start_cluster, backlog, gate, postgresql):
    head = scripted("busy 0", gate.step, ordinal=10**6, send_id="head")
    backlog(scopes=1, each=20_000)
    with transaction.atomic():
        if blocker == "an open cancel":
            timers.cancel(head.scope, "head")
        cluster = start_cluster()
        if blocker == "a running delivery":
            gate.reached()
        time.sleep(0.5)
        before = cpu_seconds(cluster, postgresql)
        time.sleep(2)
        assert cpu_seconds(cluster, postgresql) - before < 2 * 0.35
        assert effects() == []


def cpu_seconds(cluster, postgresql):
    """With what their ended children used, since a server process lasts for one connection."""
    while True:
        with suppress(psutil.NoSuchProcess):  # it has just ended, so its parent has its time
            processes = cluster.processes + postgresql.processes
            return sum(sum(each.cpu_times()[:4]) for each in processes)
