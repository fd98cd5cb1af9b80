from datetime import timedelta

import pytest
from django.utils import timezone

from statichart_timers.models import TimerJob, TimerState
from tests.apps.core.models import Effect
from tests.support.sql import sql
from tests.support.timers import deliveries, effect, fire, scripted
from tests.support.waiting import wait_until

pytestmark = pytest.mark.django_db
timers = TimerJob.objects


def finish_long_ago(some, days=8, state="delivered"):
    some.update(state=state, finished_at=timezone.now() - timedelta(days=days))


def test_only_finished_timers_past_the_retention_are_pruned_and_never_failed_ones():
    for state in TimerState.values:
        scripted(state, delay_ms=60_000)
        finish_long_ago(timers.filter(scope=state), state=state)
    scripted("recent")
    finish_long_ago(timers.filter(scope="recent"), days=6.9)
    fire()
    pruned = {*TimerState.values, "recent"} - {job.scope for job in timers.all()}
    assert pruned == {"delivered", "discarded", "cancelled"}


@pytest.mark.parametrize(("retention", "conflict"), [(None, True), ("9d", True), ("7 days", False)])
def test_the_retention_is_the_replay_window(retention, conflict, settings):
    settings.STATICHART_TIMERS = {**deliveries(), "RETENTION": retention}
    scripted()
    finish_long_ago(timers.all())
    fire()
    assert scripted().conflict is conflict


@pytest.mark.django_db(transaction=True)
def test_timers_fire_though_pruning_fails(caplog):
    old = scripted("old")
    finish_long_ago(timers.all())
    sql(f"CREATE TABLE pin (job_id bigint REFERENCES {TimerJob._meta.db_table} (id))")
    try:
        sql(f"INSERT INTO pin VALUES ({old.pk})")
        scripted("new")
        fire()
    finally:
        sql("DROP TABLE pin")
    assert timers.get(scope="new").state == "delivered"
    assert "Cannot prune finished timers" in caplog.text


def test_two_clusters_prune_as_fast_as_their_workers_fire(start_cluster, settings):
    settings.STATICHART_TIMERS = {**deliveries(), "RETENTION": "0s"}
    timers.schedule_many([(f"old{n}", effect()) for n in range(6000)])
    finish_long_ago(timers.all())
    timers.schedule_many([(f"s{n}", effect()) for n in range(1500)], delivery="script")
    clusters = [start_cluster(), start_cluster()]
    wait_until(lambda: not timers.exists(), timeout=90, every=0.1)
    assert Effect.objects.count() == 1500
    assert not any("Traceback" in cluster.log for cluster in clusters)
