"""Timers share a cluster with each other's queues, and are no part of the host's own tasks."""

import time
from statistics import median

import pytest
from django.utils import timezone
from django_q.models import OrmQ, Task
from django_q.tasks import async_task

from statichart_timers.models import TimerJob
from tests.apps.core.models import Effect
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


def test_a_timer_never_waits_for_a_task_nor_a_task_for_a_timer(start_cluster, new_gate):
    start_cluster()
    gates = [new_gate("a"), new_gate("b")]
    for gate in gates:
        scripted(gate.path.name, gate.step)
        gate.reached()
    async_task(RECORD, "quick")
    wait_until(lambda: recorded("quick"))
    for gate in gates:
        gate.open()
    for _ in range(4):
        async_task(RECORD, "slow", 60)
    wait_until(lambda: not OrmQ.objects.filter(lock__lte=timezone.now()).exists())
    assert lateness(scripted("other", delay_ms=200)) < 2


def test_the_hosts_receivers_and_log_never_meet_a_timer(start_cluster):
    cluster = start_cluster(q={"broker_class": "tests.faults.hosts.WithReceivers"})
    wait_until(
        lambda: (
            len(cluster.workers) == 2
            and len(cluster.timer_processes) == 3
            and cluster.monitor
            and "running." in cluster.log
        )
    )
    before = cluster.log
    for number in range(10):
        wait_for_state(scripted(f"s{number}"), "delivered")
    assert cluster.log == before
    assert not Task.objects.exists()


def test_a_long_timer_poll_is_quiet_at_any_size_and_punctual_for_timers_set_ahead(start_cluster):
    log = "tests.faults.hosts.NotingLooks"
    cluster = start_cluster(q={"timer_poll": "1s", "timer_workers": 6, "broker_class": log})
    wait_until(lambda: len(cluster.timer_processes) == 7)
    before = cluster.log.count("a look")
    time.sleep(3)
    assert 2 <= cluster.log.count("a look") - before <= 5
    jobs = [scripted(f"s{n}", delay_ms=1200 + 230 * n) for n in range(5)]
    assert median(map(lateness, jobs)) < 0.15
    wait_for_state(scripted("at once"), "delivered")
