"""A stock `qcluster`, on an ordinary day."""

import time
from statistics import median

import pytest
from django.db import connection, transaction
from django_q.models import OrmQ, Task
from django_q.tasks import schedule

from statichart_timers._store import store_for
from statichart_timers._store.base import TimerFilter
from statichart_timers.models import TimerJob
from tests.apps.core.models import Device, Effect
from tests.support.sql import sql, transactions_so_far
from tests.support.timers import (
    deliveries,
    effect,
    effects,
    fresh,
    in_thread,
    scripted,
    together,
    wait_for_state,
)
from tests.support.waiting import wait_until

timers = TimerJob.objects
RECORD = "tests.apps.core.tasks.record"


def recorded(name):
    return Effect.objects.filter(scope=name).count()


@pytest.mark.alone
def test_an_idle_cluster_fires_within_tens_of_milliseconds_and_stores_nothing(start_cluster):
    start_cluster()
    jobs = [scripted(f"s{n}", delay_ms=500 + 170 * n) for n in range(11)]
    wait_for_state(jobs[-1], "delivered")
    wait_until(lambda: Effect.objects.count() == 11)
    fired_at = dict(Effect.objects.values_list("job_id", "at"))
    lateness = [fired_at[job.pk] - job.due_at.timestamp() for job in jobs]
    assert min(lateness) >= 0
    assert median(lateness) < 0.09
    assert (Task.objects.count(), OrmQ.objects.count()) == (0, 0)


@pytest.mark.smoke
def test_a_timer_cancelled_while_no_worker_ran_never_fires(start_cluster):
    cancelled, witness = scripted("a"), scripted("a", ordinal=2, send_id="witness")
    timers.cancel("a", "t")
    start_cluster()
    wait_for_state(witness, "delivered")
    assert (fresh(cancelled).state, Effect.objects.count()) == ("cancelled", 1)


@pytest.mark.parametrize("broker", ["orm", "redis", "own class"])
def test_the_hosts_own_tasks_go_on_working(broker, start_cluster, start_command, request, settings):
    q = {"broker_class": "tests.apps.core.tasks.OwnBroker"} if broker == "own class" else {}
    if broker == "redis":
        q = {
            "orm": None,
            "redis": {"host": "127.0.0.1", "port": request.getfixturevalue("redis").port},
        }
    start_cluster(q=q)
    enqueue = f"from django_q.tasks import async_task; async_task({RECORD!r}, 'task')"
    assert start_command("shell", "-c", enqueue, Q_CLUSTER=settings.Q_CLUSTER | q).wait() == 0
    wait_for_state(scripted(), "delivered")
    assert wait_until(Task.objects.first).success
    wait_until(lambda: not OrmQ.objects.exists())
    assert recorded("task") == 1


@pytest.mark.postgresql
def test_the_hosts_own_schedules_go_on_working(start_cluster):
    schedule(RECORD, "scheduled")
    start_cluster(q={"broker_class": "tests.faults.hosts.WithAHastyGuard"})
    assert wait_until(lambda: recorded("scheduled")) >= 1


def test_timers_fire_while_the_hosts_redis_is_down(start_cluster, redis):
    cluster = start_cluster(q={"orm": None, "redis": {"host": "127.0.0.1", "port": redis.port}})
    redis.stop()
    wait_until(lambda: "Failed to pull task from broker" in cluster.log)
    wait_for_state(scripted(), "delivered", timeout=3)


def test_timer_queues_limits_an_alternative_cluster(start_cluster, settings):
    ordinary = scripted("a")
    settings.STATICHART_TIMERS = deliveries(QUEUE="money")
    alternatives = {"money": {"timer_queues": ["money"]}}
    start_cluster(q={"ALT_CLUSTERS": alternatives}, env={"Q_CLUSTER_NAME": "money"})
    wait_for_state(scripted("b", delay_ms=300), "delivered")
    assert fresh(ordinary).state == "scheduled"


@pytest.mark.django_db(transaction=True, databases=["default", "other"])
def test_timer_database_names_the_database(start_cluster):
    here = scripted()
    start_cluster(q={"timer_database": "other"})
    there = timers.db_manager("other").schedule("s", effect(delay_ms=300), delivery="script")
    wait_for_state(there, "delivered")
    assert fresh(here).state == "scheduled"


def test_a_timer_that_waits_for_a_worker_is_pending(start_cluster, tmp_path):
    gate = tmp_path / "gate"
    scripted("a", ["gate", str(gate)])
    waiting = scripted("b")
    start_cluster(q={"workers": 1})
    wait_until(gate.exists)
    time.sleep(1)
    # The spare may claim it once, and then hands it back.
    wait_until(lambda: timers.pending_for(["a", "b"]) == {"a": 0, "b": 1})
    assert (fresh(waiting).attempts, fresh(waiting).finished_at) == (0, None)
    gate.unlink()
    wait_for_state(waiting, "delivered")


def test_a_watchdog_armed_1000_times_from_two_sides_fires_once_after_the_last(start_cluster):
    device = Device.objects.create()
    start_cluster()

    def heartbeats(_):
        return max(device.timers.arm("offline", after="3s").due_at for _ in range(500))

    last_due = max(together(2, heartbeats))
    job = wait_for_state(timers.get(), "delivered")
    assert (last_due - job.due_at).total_seconds() < 1
    assert (job.attempted_at >= job.due_at, Device.objects.get().times_offline) == (True, 1)


def test_a_backlog_fires_oldest_first(start_cluster):
    pairs = [(f"s{n}", effect(delay_ms=300 - n)) for n in range(300)]
    jobs = timers.schedule_many(pairs, delivery="script")
    time.sleep(0.3)
    start_cluster(q={"timer_workers": 1})
    wait_until(lambda: Effect.objects.count() == 300, every=0.1)
    places = {job.pk: place for place, job in enumerate(reversed(jobs))}
    # The spare may claim one and hand it back, which the other process passes meanwhile.
    assert max(abs(places[pk] - place) for place, pk in enumerate(effects())) < 20


@pytest.mark.alone
@pytest.mark.sqlite
def test_web_requests_and_two_workers_share_one_sqlite_file(start_cluster):
    pairs = [(f"s{n}", effect(data=[["sleep", 0.05]])) for n in range(120)]
    timers.schedule_many(pairs, delivery="script")
    cluster = start_cluster()
    wait_until(Effect.objects.exists)

    def requests(_):
        slowest = 0
        while timers.overdue().exists():
            began = time.monotonic()
            with transaction.atomic():
                Device.objects.create().timers.arm("offline", after="1h")
            slowest = max(slowest, time.monotonic() - began)
            time.sleep(0.05)
        return slowest

    assert max(together(3, requests)) < 4  # the drain as a whole takes over 6 s
    assert "locked" not in cluster.log
    assert not timers.filter(attempts__gt=1).exists()


@pytest.mark.postgresql
def test_an_idle_cluster_of_any_size_runs_at_most_20_transactions_a_second(start_cluster):
    connection.close()  # which reports this process's own
    cluster = start_cluster(q={"timer_workers": 5})
    wait_until(lambda: cluster.log.count("firing timers at") == 6)
    time.sleep(1.5)
    before = transactions_so_far()
    time.sleep(4)
    assert 0 < transactions_so_far() - before < (4 + 1.5) * 20  # the figures lag by up to a second


@pytest.mark.postgresql
@pytest.mark.django_db(transaction=True)
def test_an_idle_look_finds_a_timer_that_is_committed_while_it_sleeps():
    def look(again_in):
        return store_for("default").upcoming(TimerFilter(), 0, again_in)

    sleeping = in_thread(look, 1.5)
    wait_until(lambda: sql("SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep'"))
    job = scripted()
    for heads in sleeping.result(), look(600):  # the second has no need to sleep
        assert [head.position[1] for head in heads] == [job.pk]
