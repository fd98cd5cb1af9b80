"""PostgreSQL goes away under a running cluster."""

import time

import pytest
from django.db import connections

from statichart_timers.models import TimerJob
from tests.support.timers import effects, scripted, wait_for_state
from tests.support.waiting import wait_until

pytestmark = pytest.mark.postgresql


def outage(postgresql, how, seconds):
    connections.close_all()
    getattr(postgresql, how)()
    try:
        time.sleep(seconds)
    finally:
        postgresql.start()


@pytest.mark.parametrize("how", ["stop", "crash"])
def test_a_drain_resumes_by_itself_and_every_write_lands_once(
    how, postgresql, start_cluster, backlog
):
    jobs = backlog(scopes=30, each=20, steps=[["sleep", 0.005]])
    cluster = start_cluster()
    wait_until(lambda: len(effects()) > 50)
    lines_before = cluster.log.count("\n")
    outage(postgresql, how, seconds=4)
    landed = len(effects())
    assert landed < len(jobs)
    wait_until(lambda: len(effects()) > landed, timeout=5)
    wait_until(lambda: not TimerJob.objects.exclude(state="delivered").exists(), every=0.1)
    assert sorted(effects()) == [job.pk for job in jobs]
    # A traceback or two for each process, however long the outage lasts.
    assert 0 < cluster.log.count("Trying again until it works") <= 4
    assert cluster.log.count("\n") - lines_before < 1000
    assert "reincarnated" not in cluster.log


@pytest.mark.parametrize("age", [0, None])
def test_an_idle_cluster_with_stale_connections_fires_within_5_seconds(
    age, postgresql, start_cluster
):
    start_cluster(database={"CONN_MAX_AGE": age})
    for job in [scripted(f"s{n}", ["sleep", 0.3]) for n in range(2)]:
        wait_for_state(job, "delivered")
    outage(postgresql, "stop", seconds=0)
    assert wait_for_state(scripted("after"), "delivered", timeout=5).attempts == 1
