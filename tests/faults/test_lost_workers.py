"""Workers that are killed, frozen or cut off in the middle of a delivery."""

import time

import pytest
from django.db import transaction

from statichart_timers.models import TimerJob
from tests.support.servers import is_alive
from tests.support.sql import sql
from tests.support.timers import deliveries, effects, fresh, scripted, wait_for_state
from tests.support.waiting import wait_until

LONG_QUERY = ["sql", "SELECT pg_sleep(120)"]
IN_LONG_QUERY = "SELECT pid FROM pg_stat_activity WHERE wait_event = 'PgSleep'"
PLACES = ["in Python", pytest.param("in a query", marks=pytest.mark.postgresql)]


def two_timers(*first_time):
    """One that takes these steps on its first attempt, and a later one of the same scope."""
    first = scripted("s", *(["first_time", *step] for step in first_time))
    return first, scripted("s", ordinal=2, send_id="later")


def assert_recovers(first, later, within):
    wait_for_state(later, "delivered", timeout=within)
    assert effects() == [first.pk, later.pk]
    assert [(job.state, job.attempts) for job in map(fresh, (first, later))] == [
        ("delivered", 2),
        ("delivered", 1),
    ]


def worker_stopped(place, gate):
    worker = gate.reached()
    if place == "in a query":
        gate.open()
        wait_until(lambda: sql(IN_LONG_QUERY))
    return worker


@pytest.mark.parametrize("place", PLACES)
def test_a_killed_workers_timer_fires_again_ahead_of_its_scope(place, start_cluster, gate, route):
    first, later = two_timers(gate.step, LONG_QUERY)
    cluster = start_cluster(database=route)
    worker_stopped(place, gate).kill()
    assert_recovers(first, later, within=10)
    assert "WorkerLost" in fresh(first).last_error
    assert f"Rescued timer {first.pk} " in cluster.log


def test_a_cluster_of_one_worker_recovers_a_timer_that_has_no_timeout(
    start_cluster, gate, settings
):
    settings.STATICHART_TIMERS = deliveries(TIMEOUT=None)
    first, later = two_timers(gate.step)
    start_cluster(q={"workers": 1})
    gate.reached().kill()
    assert_recovers(first, later, within=10)


@pytest.mark.smoke
def test_a_killed_clusters_timer_fires_once_another_is_up(start_cluster, gate):
    first, later = two_timers(gate.step)
    cluster = start_cluster()
    gate.reached()
    cluster.kill()
    assert (fresh(first).state, effects()) == ("executing", [])
    start_cluster()
    assert_recovers(first, later, within=10)


def test_a_slow_delivery_is_not_taken_for_dead(start_cluster, gate, route):
    start_cluster(database=route)
    start_cluster(database=route)  # on SQLite, Django's checks would wait for the delivery
    with transaction.atomic():
        first, later = two_timers(gate.step)
    gate.reached()
    time.sleep(4)  # a dead worker's timer is rescued sooner
    assert (fresh(first).state, fresh(later).state) == ("executing", "scheduled")
    gate.open()
    wait_for_state(later, "delivered")
    assert (effects(), fresh(first).attempts) == ([first.pk, later.pk], 1)


@pytest.mark.postgresql
@pytest.mark.parametrize("place", PLACES)
def test_a_frozen_worker_loses_its_timer_and_wakes_to_commit_nothing(
    place, start_cluster, gate, route, settings
):
    settings.STATICHART_TIMERS = deliveries(TIMEOUT=2)
    first, later = two_timers(gate.step, *([LONG_QUERY] if place == "in a query" else []))
    start_cluster(database=route)
    worker = worker_stopped(place, gate)
    worker.suspend()
    assert_recovers(first, later, within=2 + 10)
    gate.path.unlink(missing_ok=True)
    worker.resume()
    time.sleep(1)
    assert_recovers(first, later, within=0)


@pytest.mark.sqlite
def test_a_frozen_worker_keeps_sqlite_to_itself_until_it_wakes(start_cluster, gate, settings):
    settings.STATICHART_TIMERS = deliveries(TIMEOUT=1)
    first, later = two_timers(gate.step)
    start_cluster()
    (worker := gate.reached()).suspend()
    time.sleep(4)
    assert (fresh(first).state, effects()) == ("executing", [])
    worker.resume()
    for job in first, later:  # either may come first: the alarm and the watchdog wake together
        wait_for_state(job, "delivered")
    assert sorted(effects()) == [first.pk, later.pk]


@pytest.mark.postgresql
def test_a_cut_off_worker_cannot_touch_the_attempt_that_replaced_it(start_cluster, new_gate, route):
    old, new = new_gate("old"), new_gate("new")
    first = scripted("s", ["first_time", *old.step], ["second_time", *new.step])
    later = scripted("s", ordinal=2)
    cluster = start_cluster(database=route)
    old.reached()
    assert sql(
        "SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
        "WHERE starts_with(application_name, %s)",
        f"timer {first.pk} ",
    )
    new.reached(timeout=10)
    old.open()
    wait_until(lambda: "Attempt 1 at" in cluster.log)
    assert (fresh(first).state, effects()) == ("executing", [])
    new.open()
    assert_recovers(first, later, within=10)


def test_a_cancel_of_a_killed_workers_timer_is_remembered(start_cluster, gate, route):
    first, later = two_timers(gate.step)
    cluster = start_cluster(database=route)
    gate.reached()
    cluster.kill()
    assert TimerJob.objects.cancel("s", first.send_id) == 0
    start_cluster(database=route)
    wait_for_state(later, "delivered", timeout=10)
    assert (fresh(first).state, effects()) == ("cancelled", [later.pk])


def test_sigterm_lets_deliveries_finish_and_ends_the_cluster_despite_a_backlog(
    start_cluster, backlog
):
    slow = scripted("slow", ["sleep", 2])
    backlog(scopes=5000, steps=[["sleep", 0.01]])
    cluster = start_cluster()
    wait_for_state(slow, "executing")
    processes = cluster.processes
    assert cluster.stop(timeout=5 + 2) == 0
    wait_until(lambda: not any(map(is_alive, processes)), timeout=2)
    assert fresh(slow).state == "delivered"
    assert set(TimerJob.objects.values_list("state", "attempts").distinct()) == {
        ("delivered", 1),
        ("scheduled", 0),
    }
    assert len(effects()) == TimerJob.objects.filter(state="delivered").count()
