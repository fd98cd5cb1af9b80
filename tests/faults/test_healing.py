"""A cluster starts, replaces and stops its timer processes, whatever becomes of its others."""

import pytest
from django.db import connection
from django_q.tasks import async_task

from statichart_timers.models import TimerJob
from tests.support.servers import is_alive, kill_all
from tests.support.timers import effects, fresh, scripted, wait_for_state
from tests.support.waiting import wait_until

from .hosts import RECORD, recorded

one_database_is_enough = pytest.mark.postgresql


def host(name, **q):
    return {"broker_class": f"tests.faults.hosts.{name}", **q}


def assert_fires(scope, within=30):
    wait_for_state(scripted(scope), "delivered", timeout=within)


def all_of(cluster, count=3):
    return wait_until(lambda: len(found := cluster.timer_processes) == count and found)


def assert_all_leave(processes):
    wait_until(lambda: not any(map(is_alive, processes)), timeout=10, every=0.1)


@one_database_is_enough
def test_timers_go_on_whichever_idle_processes_are_killed(start_cluster):
    cluster = start_cluster(q=host("NotingSpawns"))
    wait_until(lambda: len(cluster.workers) == 2)
    # That leaves django-q2's own queues locked for ever.
    kill_all([*cluster.workers, cluster.monitor, cluster.pusher])
    for attempt in range(2):
        kill_all(all_of(cluster))
        assert_fires(f"after {attempt}")
    last = all_of(cluster)
    wait_until(lambda: cluster.log.count("post_spawn in Timers") == 9)
    assert cluster.log.count("Replaced the timer process") == 6
    cluster.process.terminate()
    assert_all_leave(last)


@one_database_is_enough
def test_idle_processes_that_are_frozen_hold_up_no_other(start_cluster):
    processes = all_of(start_cluster())
    for awake in processes:
        for each in processes:
            each.resume() if each is awake else each.suspend()
        assert_fires(f"by {awake.pid}", within=5)


@one_database_is_enough
@pytest.mark.parametrize("victim", ["qcluster", "guard"])
def test_no_timer_process_outlives_its_cluster(victim, start_cluster, gate):
    job = scripted("s", gate.step)
    cluster = start_cluster()
    processes = all_of(cluster)
    gate.reached()
    cluster.processes[["qcluster", "guard"].index(victim)].kill()
    wait_until(lambda: sum(map(is_alive, processes)) == 1)
    gate.open()
    assert_all_leave(processes)
    assert (fresh(job).state, fresh(job).attempts) == ("delivered", 1)


@one_database_is_enough
def test_sigterm_to_every_process_lets_a_delivery_finish(start_cluster, gate):
    job = scripted("s", gate.step)
    cluster = start_cluster()
    processes = all_of(cluster)
    gate.reached()
    for each in cluster.processes:
        each.terminate()
    gate.open()
    assert_all_leave(processes)
    assert (fresh(job).state, fresh(job).attempts) == ("delivered", 1)


@one_database_is_enough
@pytest.mark.parametrize("q", [{"recycle": 1}, {"max_rss": 1}], ids=["recycle", "max_rss"])
def test_processes_are_recycled_under_a_backlog_and_sigterm_still_ends_the_cluster(
    q, start_cluster, backlog
):
    backlog(scopes=2000, steps=[["sleep", 0.02]])
    cluster = start_cluster(q=q)
    wait_until(lambda: cluster.log.count("firing timers at") > 3, every=0.1)
    processes = cluster.processes
    assert cluster.stop(timeout=10) == 0
    assert_all_leave(processes)
    assert "stopped firing timers" in cluster.log
    assert "Replaced" not in cluster.log
    assert set(TimerJob.objects.values_list("state", flat=True)) <= {
        "delivered",
        "scheduled",
        "available",
    }


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_processes_need_no_fork(method, start_cluster):
    cluster = start_cluster(q=host("WithStartMethod", start_method=method, workers=1))
    assert_fires("first")
    all_of(cluster, 2)[0].kill()
    wait_until(lambda: "Replaced the timer process" in cluster.log)
    processes = all_of(cluster, 2)
    assert_fires("second")
    assert cluster.stop() == 0
    assert_all_leave(processes)


@pytest.mark.postgresql
@pytest.mark.parametrize(
    ("q", "database"),
    [({"sync": True}, {"CONN_MAX_AGE": 60}), ({}, {"OPTIONS": {"pool": {"min_size": 2}}})],
    ids=["sync", "pool"],
)
def test_no_process_inherits_a_connection(q, database, start_cluster, backlog):
    cluster = start_cluster(q=host("UsingTheDatabase", **q), database=database)
    jobs = backlog(scopes=200)
    async_task(RECORD, "task")
    wait_until(lambda: recorded("task") and len(effects()) > len(jobs), every=0.1)
    ports = [
        each.laddr.port
        for process in cluster.processes[1:]
        for each in process.net_connections()
        if each.raddr and each.raddr.port == connection.settings_dict["PORT"]
    ]
    assert len(ports) == len(set(ports)) > 1
    assert "Traceback" not in cluster.log


@one_database_is_enough
def test_no_wait_depends_on_the_wall_clock(start_cluster):
    cluster = start_cluster(q=host("WithTheClockSetBack"))
    wait_for_state(scripted("first", delay_ms=600), "delivered", timeout=5)
    kill_all(all_of(cluster))
    assert_fires("second", within=5)


def test_run_once_fires_what_is_due(start_command, backlog):
    jobs = backlog(scopes=200, steps=[["sleep", 0.005]])
    later = scripted("later", delay_ms=3_600_000)
    assert start_command("qcluster", "--run-once").wait() == 0
    assert (effects(), fresh(later).state) == ([job.pk for job in jobs], "scheduled")
