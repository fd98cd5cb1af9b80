"""PostgreSQL goes away under a running cluster."""

import time

import pytest
from django.db import connections

from statichart_timers.models import TimerJob
from tests.apps.core.models import Effect
from tests.support.sql import sql
from tests.support.timers import deliveries, effects, scripted, wait_for_state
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
    outage(postgresql, how, seconds=1.5)
    landed = len(effects())
    assert landed < len(jobs)
    wait_until(lambda: len(effects()) > landed, timeout=5)
    wait_until(lambda: not TimerJob.objects.exclude(state="delivered").exists(), every=0.1)
    assert sorted(effects()) == [job.pk for job in jobs]
    # One traceback for each timer process, however long the outage lasts.
    assert 0 < cluster.log.count("Trying again until it works") <= 4
    assert cluster.log.count("\n") - lines_before < 1000
    assert "Replaced the timer process" not in cluster.log


def test_an_idle_cluster_with_stale_connections_fires_within_5_seconds(postgresql, start_cluster):
    start_cluster()
    for job in [scripted(f"s{n}", ["sleep", 0.3]) for n in range(2)]:
        wait_for_state(job, "delivered")
    outage(postgresql, "stop", seconds=0)
    assert wait_for_state(scripted("after"), "delivered", timeout=5).attempts == 1


@pytest.mark.django_db(transaction=True, databases=["default", "other"])
@pytest.mark.parametrize(
    ("command", "step", "batch"),
    [
        (["timers_fire", "--forever"], ["write_to"], 1),
        (["timers_fire", "--forever"], ["write_to"], 20),
        (["timers_fire", "--forever"], ["swallow", "write_to"], 1),
        (["qcluster"], ["write_to"], 1),
    ],
    ids=["raised", "in a batch", "caught", "in a cluster"],
)
def test_a_cut_connection_to_a_second_database_spoils_one_attempt_at_most(
    command, step, batch, start_command, settings, backlog
):
    q = settings.Q_CLUSTER | {"workers": 1}
    settings.STATICHART_TIMERS = deliveries(BACKOFF="tests.apps.core.script.at_once", BATCH=batch)
    start_command(*command, database={"CONN_MAX_AGE": None}, Q_CLUSTER=q)
    wait_for_state(scripted("first", ["write_to", "other"]), "delivered", timeout=60)
    other = connections["other"]
    other.close()
    assert sql(
        "SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity WHERE datname = %s",
        other.settings_dict["NAME"],
    )
    backlog(scopes=20, steps=[[*step, "other"]])
    wait_until(lambda: not TimerJob.objects.filter(finished_at=None).exists())
    assert sum(TimerJob.objects.values_list("attempts", flat=True)) <= 21 + 1
    assert Effect.objects.using("other").count() >= 21 - 1
