"""Timers share a cluster with each other's queues, and with the host's own tasks."""

import time
from itertools import pairwise
from statistics import median

import pytest
from django.db import connection
from django_q.models import OrmQ, Task
from django_q.tasks import async_task

from statichart_timers.models import TimerJob
from tests.apps.core.models import Effect
from tests.support.sql import transactions_so_far
from tests.support.timers import deliveries, effect, effects, scripted, wait_for_state
from tests.support.waiting import wait_until

from .hosts import RECORD, recorded

pytestmark = pytest.mark.postgresql  # on SQLite, only one worker fires at a time


def lateness(job):
    job = wait_for_state(job, "delivered")
    return (job.attempted_at - job.due_at).total_seconds()


@pytest.mark.alone
def test_each_busy_queue_has_its_turn_and_a_lone_timer_is_hardly_late(start_cluster, settings):
    script, queues = deliveries()["DELIVERIES"]["script"], ["a", "b", "c", "d"]
    settings.STATICHART_TIMERS = {
        "DELIVERIES": {queue: script | {"QUEUE": queue} for queue in [*queues, "lone"]}
    }
    for queue in queues:
        pairs = [(f"{queue} {n}", effect(data=[["sleep", 0.05]])) for n in range(600)]
        TimerJob.objects.schedule_many(pairs, delivery=queue)
    start_cluster()
    wait_until(lambda: len(effects()) > 100, every=0.1)
    late = [lateness(scripted(f"lone {n}", delivery="lone", delay_ms=300)) for n in range(3)]
    assert median(late) < 2.5
    served = [Effect.objects.filter(scope__startswith=f"{queue} ").count() for queue in queues]
    assert min(served) > max(served) / 4


@pytest.mark.parametrize(
    "broker", ["tests.apps.core.tasks.OwnBroker", "tests.faults.hosts.LongPolling"]
)
def test_a_task_that_waits_behind_deliveries_for_longer_than_retry_runs_once(
    broker, start_cluster, new_gate
):
    start_cluster(q={"broker_class": broker, "timeout": 3, "retry": 4})
    gates = [new_gate("a"), new_gate("b")]
    for gate in gates:
        scripted(gate.path.name, gate.step)
        gate.reached()
    async_task(RECORD, "task")
    time.sleep(9)
    for gate in gates:
        gate.open()
    wait_until(lambda: not OrmQ.objects.exists())
    async_task(RECORD, "last")  # any repeat would be queued ahead of it
    wait_until(lambda: recorded("last"))
    assert recorded("task") == 1


def test_a_long_delivery_beside_a_backlog_of_tasks_holds_up_neither_side(start_cluster, gate):
    for _ in range(400):
        async_task(RECORD, "task", 0.2)
    scripted("long", gate.step)
    start_cluster()
    gate.reached()
    before = recorded("task")
    wait_for_state(scripted("other"), "delivered")
    wait_until(lambda: recorded("task") > before + 5)


def test_the_hosts_receivers_and_log_never_meet_a_timer(start_cluster):
    cluster = start_cluster(q={"broker_class": "tests.faults.hosts.WithReceivers"})
    wait_until(lambda: len(cluster.workers) == 2 and cluster.monitor and "running." in cluster.log)
    before = cluster.log
    for number in range(10):
        wait_for_state(scripted(f"s{number}"), "delivered")
    assert cluster.log == before
    assert not Task.objects.exists()


@pytest.mark.parametrize("wait", [0, 1, 20], ids=["SQS", "IronMQ", "SQS with long polling"])
def test_a_hosted_queue_makes_no_timer_late_and_is_asked_no_more_than_by_stock(
    wait, start_cluster, tmp_path
):
    file = tmp_path / "requests"
    q = {"broker_class": "tests.faults.hosts.Hosted", "wait": wait, "requests": str(file)}
    start_cluster(q=q)
    wait_until(file.exists)
    jobs = [scripted(f"s{n}", delay_ms=1000 + 270 * n) for n in range(9)]
    assert median(map(lateness, jobs)) < 0.25
    requests = [line.split() for line in file.read_text().splitlines()]
    assert {kind for kind, _ in requests} == {"fetch"}
    # A stock cluster asks again as soon as it has its answer.
    assert all(float(b) - float(a) > max(wait, 0.1) for (_, a), (_, b) in pairwise(requests))


def test_a_long_timer_poll_is_quiet_and_still_punctual_for_timers_set_ahead(start_cluster):
    start_cluster(q={"timer_poll": "2s", "poll": 5})
    time.sleep(4)
    connection.close()  # which reports this process's own transactions
    before = transactions_so_far()
    time.sleep(10)
    assert transactions_so_far() - before < 10 * 5  # about 1 a second, reported in bursts
    jobs = [scripted(f"s{n}", delay_ms=2500 + 450 * n) for n in range(7)]
    assert median(map(lateness, jobs)) < 0.25
    wait_for_state(scripted("at once"), "delivered")
