"""Promise 21 with real processes, kills and outages."""

import os
import time
from collections import Counter

import pytest
from django.db import connection, connections, transaction

from statichart_timers._store import store_for
from statichart_timers._store.base import Claim
from statichart_timers._worker.runners.leased import ORM_THREADS
from statichart_timers.models import TimerJob
from tests.apps.plans.models import Entry
from tests.apps.uploads.models import Chunk, Upload
from tests.apps.uploads.timers import (
    ablock,
    ahurry,
    aload,
    apoll,
    hurry,
    load,
    work,
    work_atomically,
)
from tests.support.servers import is_alive
from tests.support.sql import sql
from tests.support.timers import fire, fresh, in_thread, scripted, wait_for_state
from tests.support.waiting import wait_until

timers = TimerJob.objects
ONE = {"timer_workers": 1, "workers": 1}


def stop_once(gate):
    return [["once", f"{gate.path}.passed", *gate.step]]


def chunks(upload):
    return sorted(upload.chunk_set.values_list("number", flat=True))


def assert_loaded_once(job, upload, attempts=1, within=30):
    job = wait_for_state(job, "delivered", timeout=within)
    assert (chunks(upload), job.attempts) == (list(range(upload.chunks)), attempts)


def test_it_holds_up_nothing_shows_its_progress_and_is_not_started_twice(
    start_cluster, gate, route
):
    upload = Upload.objects.create(chunks=4)
    job = load.arm(upload, after="0s", data={"between 0": stop_once(gate)})
    start_cluster(q=ONE, database=route)
    gate.reached()
    began = time.monotonic()
    assert (fresh(job).state, fresh(job).progress) == ("executing", 0.25)
    with transaction.atomic():  # neither its row nor, on SQLite, the database is locked
        Upload.objects.select_for_update(nowait=connection.vendor == "postgresql").get()
    wait_for_state(upload.timers.arm("ping", after="0s"), "delivered", timeout=5)
    outside = wait_for_state(work.arm(upload, after="0s", data=[["in_transaction"]]), "delivered")
    assert outside.result is False
    time.sleep(began + 11 - time.monotonic())  # a lease that is not renewed has expired by now
    assert (chunks(upload), fresh(job).last_error) == ([0], "")
    gate.open()
    assert_loaded_once(job, upload)


def test_after_a_kill_each_goes_on_from_its_checkpoint_within_15_seconds(
    start_cluster, new_gate, route
):
    # SQLite lets only one of them into a transaction.
    places = ["between 1", "after 1", *(["before 1"] if connection.vendor == "postgresql" else [])]
    start_cluster(q=ONE, database=route)
    loads = []
    for place in places:
        gate, upload = new_gate(place), Upload.objects.create()
        loads.append((load.arm(upload, after="0s", data={place: stop_once(gate)}), upload))
        process = gate.reached()
    process.kill()
    for number, (job, upload) in enumerate(loads):
        assert_loaded_once(job, upload, within=2 if number else 15)
        assert "WorkerLost" in fresh(job).last_error


@pytest.mark.parametrize(
    "place", ["between 1", pytest.param("after 1", marks=pytest.mark.postgresql)]
)
def test_a_frozen_attempt_is_taken_over_and_wakes_to_commit_nothing(
    place, start_cluster, gate, route
):
    if route and place == "between 1":
        place = "before 1"
    upload = Upload.objects.create()
    job = load.arm(upload, after="0s", data={place: stop_once(gate)})
    cluster = start_cluster(database=route)
    (process := gate.reached()).suspend()
    assert_loaded_once(job, upload, within=20)
    finished_at = fresh(job).finished_at
    gate.open()
    process.resume()
    wait_until(lambda: "was taken over" in cluster.log)
    assert_loaded_once(job, upload)
    assert (fresh(job).finished_at, Entry.objects.exists()) == (finished_at, False)


@pytest.mark.postgresql
def test_a_cluster_stops_although_a_frozen_attempt_wakes_up_taken_over(start_cluster, gate):
    job = work.arm("key", after="0s", data=stop_once(gate))
    cluster = start_cluster()
    (process := gate.reached()).suspend()
    wait_for_state(job, "delivered")
    cluster.process.terminate()
    wait_until(lambda: "stopping cluster processes" in cluster.log)
    process.resume()
    gate.open()
    assert cluster.wait(timeout=20) == 0
    assert "was taken over" in cluster.log


@pytest.mark.postgresql
def test_an_outage_longer_than_a_lease_repeats_no_call_and_no_chunk(
    start_cluster, postgresql, new_gate, tmp_path
):
    upload, notes = Upload.objects.create(), tmp_path / "notes"
    inside, ends, goes_on = gates = [new_gate(name) for name in ("inside", "ends", "goes on")]
    job = load.arm(upload, after="0s", data={"after 1": stop_once(inside)})
    calls = [
        work.arm(gate.path.name, after="0s", data=[["note", str(notes)], gate.step])
        for gate in (ends, goes_on)
    ]
    start_cluster()
    for gate in gates:
        gate.reached()
    connections.close_all()
    postgresql.crash()
    try:
        ends.open()
        time.sleep(9)
    finally:
        postgresql.start()
    inside.open()
    assert_loaded_once(job, upload, attempts=2)
    time.sleep(1.5)  # for a rescue that must not come
    goes_on.open()
    assert [wait_for_state(each, "delivered").last_error for each in calls] == ["", ""]
    assert len(notes.read_text().split()) == 2


def test_a_stop_ends_it_at_a_checkpoint_and_another_cluster_goes_on(start_cluster):
    uploads = [Upload.objects.create(chunks=60) for _ in range(2)]
    jobs = [
        load.arm(uploads[0], after="0s", data={"between": [["sleep", 0.05]]}),
        aload.arm(uploads[1], after="0s", data=0.05),
    ]
    cluster = start_cluster(q=ONE)
    wait_until(lambda: all(upload.chunk_set.exists() for upload in uploads))
    assert cluster.stop(timeout=10) == 0
    assert {(job.state, job.attempts) for job in map(fresh, jobs)} == {("available", 0)}
    assert "2 delivered" in fire()
    for job, upload in zip(jobs, uploads, strict=True):
        assert_loaded_once(job, upload)
    assert not Entry.objects.exists()


def test_a_cancel_before_during_or_between_checkpoints(start_cluster, new_gate):
    start_cluster(q=ONE)
    places = {"between 0": [0]}
    if connection.vendor == "postgresql":  # SQLite would keep the cancel waiting
        places |= {"before 0": [], "after 0": [0]}
    for place, landed in places.items():
        gate, upload = new_gate(place), Upload.objects.create()
        job = load.arm(upload, after="0s", data={place: [gate.step]})
        gate.reached()
        assert load.cancel(upload) == 0
        gate.open()
        wait_for_state(job, "cancelled")
        assert chunks(upload) == landed
    job = aload.arm(upload := Upload.objects.create(), after="0s", data=60)
    wait_until(lambda: fresh(job).checkpoint)
    aload.cancel(upload)
    assert wait_for_state(job, "cancelled", timeout=4).last_error == ""


def test_arming_it_again_starts_only_when_the_running_attempt_has_ended(start_cluster, gate):
    start_cluster()
    work.arm("key", after="0s", data=[gate.step])
    gate.reached()
    second = work.arm("key", after="0s")
    wait_for_state(work.arm("witness", after="200ms"), "delivered")
    assert fresh(second).state == "scheduled"
    gate.open()
    wait_for_state(second, "delivered")


@pytest.mark.postgresql
def test_a_timeout_ends_a_def_a_query_and_an_async_def_and_spares_their_process(start_cluster):
    cluster = start_cluster(q=ONE)
    jobs = [
        hurry.arm("spinning", after="0s", data=[["spin"]]),
        hurry.arm("in a query", after="0s", data=[["sql", "SELECT pg_sleep(60)"]]),
        ahurry.arm("awaiting", after="0s"),
    ]
    for job in jobs:
        assert (
            "outlasted its timeout of 1 s" in wait_for_state(job, "failed", timeout=10).last_error
        )
    assert wait_for_state(work.arm("next", after="0s"), "delivered").attempts == 1
    assert cluster.log.count("firing timers at") == 2


@pytest.mark.parametrize("stuck", ["def", pytest.param("async def", marks=pytest.mark.postgresql)])
def test_a_call_that_cannot_be_interrupted_costs_the_others_no_attempt(stuck, start_cluster, gate):
    start_cluster(q=ONE)
    upload = Upload.objects.create(chunks=2)
    other = load.arm(upload, after="0s", data={"between 0": stop_once(gate)})
    process = gate.reached()
    if stuck == "def":
        job = hurry.arm("key", after="0s", data=[["sleep", 60]])
    else:
        job = ahurry.arm("key", after="0s", data="blocking")
    assert "outlasted its timeout" in wait_for_state(job, "failed", timeout=15).last_error
    assert_loaded_once(other, upload)
    assert not is_alive(process)


@pytest.mark.postgresql
def test_one_that_kills_every_worker_ends_as_failed(transactional_db):
    job = work.arm("key", after="0s")
    for _ in range(6):  # three losses are free, and it has three attempts
        sql(
            "UPDATE statichart_timers_timerjob SET state = 'executing', claim = 7, "
            "attempts = attempts + 1, attempted_at = now() - interval '1 minute'"
        )
        assert fresh(job).finished_at is None
        fire("--queue", "another")
    assert (fresh(job).state, fresh(job).attempts) == ("failed", 3)


@pytest.mark.postgresql
def test_threads_are_bounded_and_shared_out_and_no_connection_stays_open(start_cluster):
    def connections_of_functions():
        return len(sql("SELECT 1 FROM pg_stat_activity WHERE application_name LIKE 'timers %'"))

    small_pool = {"OPTIONS": {"pool": {"min_size": 1, "max_size": 2}}}  # which must not be a limit
    start_cluster(q={"timer_threads": 3}, database=small_pool)
    uploads = Upload.objects.bulk_create(Upload(chunks=2) for _ in range(60))
    with transaction.atomic():
        for upload in uploads:
            aload.arm(upload, after="0s", data=1)
        for number in range(12):
            work.arm(str(number), after="0s", data=[["sql", "SELECT pg_sleep(1)"]])
    most = Counter()
    while timers.filter(finished_at=None).exists():
        most |= Counter(timers.filter(state="executing").values_list("runner", flat=True))
        most |= Counter(connections=connections_of_functions())
        time.sleep(0.1)
    assert most["thread"] in (2 * 3, 2 * 3 + 1)  # the spare takes one if none is running
    assert most["async"] == 60
    assert 2 * 3 < most["connections"] <= 3 * (1 + ORM_THREADS) + most["thread"]
    assert all(job.result == job.pk for job in timers.filter(runner="async"))
    assert Chunk.objects.count() == 120
    wait_until(lambda: connections_of_functions() == 0, timeout=5)


@pytest.mark.postgresql
def test_the_spare_runs_one_while_every_other_process_is_in_a_slow_event(start_cluster, gate):
    start_cluster(q=ONE)
    scripted("slow", gate.step)
    gate.reached()
    wait_for_state(work.arm("key", after="0s"), "delivered", timeout=4)


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize("step", [["spin"], ["after_a_sync_task"]], ids=["thread", "sync task"])
def test_an_atomic_timeout_holds_off_the_main_thread_and_after_an_inline_task(step, settings):
    settings.STATICHART_TIMERS = {"DELIVERIES": {"default": {"TIMEOUT": 0.5}}}
    job = work_atomically.arm("key", after="0s", data=[step])
    in_thread(fire).result(30) if step == ["spin"] else fire()
    assert "outlasted its timeout of 0.5 s" in fresh(job).last_error


@pytest.mark.postgresql
def test_a_process_whose_function_keeps_the_gil_is_taken_over_and_exits(start_cluster, tmp_path):
    cluster = start_cluster()
    job = hurry.arm("key", after="0s", data=[["once", str(tmp_path / "stuck"), "stuck_in_c"]])
    assert "WorkerLost" in wait_for_state(job, "delivered").last_error
    wait_until(lambda: "Replaced the timer process" in cluster.log, every=0.2)
    assert "in stuck_in_c" in cluster.log


@pytest.mark.postgresql
def test_a_process_past_max_rss_is_replaced_at_once_and_finishes_its_function(start_cluster, gate):
    cluster = start_cluster(q=ONE | {"max_rss": 1})
    upload = Upload.objects.create()
    job = load.arm(upload, after="0s", data={"between 0": stop_once(gate)})
    process = gate.reached()
    wait_for_state(work.arm("quick", after="0s"), "delivered")
    wait_until(lambda: cluster.log.count("firing timers at") == 3)
    assert wait_for_state(work.arm("next", after="0s"), "delivered").attempts == 1
    gate.open()
    assert_loaded_once(job, upload)
    wait_until(lambda: not is_alive(process))


def test_a_flood_of_one_function_starves_no_other(start_cluster, gate):
    for number in range(6):
        work.arm(str(number), after="0s", data=[gate.step])
    start_cluster(q=ONE | {"timer_threads": 2})
    wait_until(lambda: timers.filter(state="executing").count() >= 2)
    wait_for_state(hurry.arm("key", after="0s", data=[]), "delivered", timeout=8)
    assert timers.filter(state="executing").count() <= 3
    gate.open()


@pytest.mark.postgresql
def test_the_one_that_blocks_the_event_loop_is_charged(start_cluster):
    start_cluster(q=ONE)
    with transaction.atomic():
        blocker, other = ablock.arm("key", after="0s"), ahurry.arm("key", after="0s")
    assert "blocked the event loop" in wait_for_state(blocker, "failed", timeout=15).last_error
    assert wait_for_state(other, "failed").attempted_at > fresh(blocker).finished_at


def test_an_async_def_may_arm_itself_and_a_transaction_left_open_breaks_no_thread(start_cluster):
    start_cluster(q=ONE | {"timer_threads": 1})
    poll = apoll.arm("key", after="0s")
    wait_for_state(work.arm("first", after="0s", data=[["leave_atomic_open"]]), "delivered")
    job = load.arm(upload := Upload.objects.create(), after="0s")
    assert_loaded_once(job, upload)
    wait_for_state(poll, "delivered")
    assert timers.filter(state="scheduled").count() == 1


@pytest.mark.sqlite
def test_a_step_of_the_wall_clock_ends_no_lease(transactional_db):
    job, store = work.arm("key", after="0s"), store_for("default")
    timers.update(state="executing", claim=7, attempted_at=job.due_at.replace(year=2020))
    store.renew("timers mine", [Claim(job.pk, 7, None)])
    os.utime(f"{connection.settings_dict['NAME']}-lease-mine", (0, 0))
    assert store.expired_leases() == []
    store.renew("timers mine", [])
    assert store.expired_leases() == [7]
