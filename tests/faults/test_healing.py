"""A cluster goes on, and can still be stopped, whichever of its processes dies."""

import random
import time

import pytest
from django_q.models import OrmQ, Task
from django_q.tasks import async_task

from tests.support.servers import is_alive, kill_all
from tests.support.timers import effects, scripted, wait_for_state
from tests.support.waiting import wait_until

from .hosts import RECORD, recorded

pytestmark = pytest.mark.postgresql  # nothing here depends on the database, so one pass is enough

CHILDREN = {
    "both workers": lambda cluster: wait_until(lambda: len(w := cluster.workers) == 2 and w),
    "monitor": lambda cluster: [cluster.monitor],
    "pusher": lambda cluster: [cluster.pusher],
}


def assert_goes_on(name):
    """A timer fires, and a task runs and has its result saved."""
    task_id = async_task(RECORD, name)
    wait_for_state(scripted(f"after {name}"), "delivered")
    wait_until(Task.objects.filter(id=task_id, success=True).exists)
    assert recorded(name) == 1


def test_timers_and_tasks_go_on_after_any_idle_child_is_killed(start_cluster):
    cluster = start_cluster()
    for attempt in range(2):
        for name, find in CHILDREN.items():
            kill_all(find(cluster))
            assert_goes_on(f"{name} {attempt}")
    assert cluster.stop() == 0


def test_they_go_on_after_kills_in_the_middle_of_large_tasks_and_results(start_cluster):
    cluster, chance = start_cluster(q={"save_limit": 1}), random.Random(1)
    for _ in range(12):
        for _ in range(3):
            async_task("tests.faults.hosts.echo", chance.randbytes(1_000_000))
        time.sleep(chance.random() * 0.4)
        kill_all([chance.choice(cluster.processes[2:])])  # any but `qcluster` and its guard
    wait_until(lambda: len(cluster.processes) == 6 and all(map(is_alive, cluster.processes)))
    assert_goes_on("the kills")
    assert "Traceback" not in cluster.log
    assert cluster.stop() == 0


def test_a_worker_that_dies_holding_the_guards_lock_is_replaced(start_cluster):
    host = {"broker_class": "tests.faults.hosts.DyingUnderTheGuardsLock", "workers": 1}
    start_cluster(q=host)
    async_task(RECORD, "fatal", task_name="fatal")
    wait_until(lambda: recorded("fatal"))
    assert_goes_on("the death")


def test_an_idle_worker_that_is_frozen_holds_up_no_other(start_cluster):
    cluster = start_cluster()
    for number, worker in enumerate(CHILDREN["both workers"](cluster)):
        # Not while it is reading a message, which is the one moment when it would.
        wait_until(lambda worker=worker: worker.status() == "sleeping")
        worker.suspend()
        assert_goes_on(f"freeze {number}")
        worker.resume()


def test_the_children_of_a_killed_guard_bridge_the_restart_and_then_leave(start_cluster):
    cluster = start_cluster()
    assert_goes_on("the start")
    _, guard, *children = cluster.processes
    guard.kill()
    assert_goes_on("the guard")
    cluster.wait()  # which tells the process manager to start another
    wait_until(lambda: not any(map(is_alive, children)), every=0.1)


@pytest.mark.parametrize("q", [{"recycle": 2}, {"max_rss": 1}], ids=["recycle", "max_rss"])
def test_sigterm_ends_a_cluster_that_recycles_its_workers_under_a_backlog(
    q, start_cluster, backlog
):
    backlog(scopes=3000, steps=[["sleep", 0.02]])
    for _ in range(30):
        async_task(RECORD, "task", 0.1)
    cluster = start_cluster(q=q)
    wait_until(lambda: "recycled worker" in cluster.log and any(effects()), every=0.1)
    processes = cluster.processes
    assert cluster.stop(timeout=30) == 0
    wait_until(lambda: not any(map(is_alive, processes)))
    assert Task.objects.count() == recorded("task")


def test_a_stopping_cluster_finishes_the_tasks_that_it_has_fetched(start_cluster):
    for _ in range(8):
        async_task(RECORD, "task", 0.5)
    cluster = start_cluster(q={"recycle": 1, "bulk": 8})
    wait_until(lambda: recorded("task"))
    assert cluster.stop() == 0
    assert (recorded("task"), OrmQ.objects.count()) == (8, 0)
