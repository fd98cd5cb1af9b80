"""Small twins of the backlogs in benchmarks/."""

from itertools import pairwise
from statistics import median

import pytest
from django.db import transaction

from statichart_timers._store import store_for
from statichart_timers._store.base import TimerFilter
from statichart_timers._worker.loop import Worker
from statichart_timers.models import TimerJob
from tests.apps.core.models import Effect
from tests.support.sql import sql
from tests.support.timers import effect, fire, scripted, wait_for_state
from tests.support.waiting import wait_until

pytestmark = pytest.mark.postgresql


@pytest.mark.alone
def test_as_many_busy_scopes_as_workers_drain_in_order_and_hold_up_no_other(start_cluster, backlog):
    jobs = backlog(scopes=2, each=20_000)
    cluster = start_cluster()
    wait_until(Effect.objects.exists)
    lateness = []
    for n in range(7):
        job = wait_for_state(scripted(f"other {n}", delay_ms=300), "delivered")
        lateness.append((job.attempted_at - job.due_at).total_seconds())
    wait_until(lambda: all(Effect.objects.filter(scope=f"busy {n}")[100:].exists() for n in (0, 1)))
    cluster.stop()
    assert median(lateness) < 1
    assert max(lateness) < 3
    for scope in "busy 0", "busy 1":
        fired = list(Effect.objects.filter(scope=scope).order_by("pk"))
        assert 100 < len(fired) < 20_000
        in_order = [job.pk for job in jobs if job.scope == scope]
        assert [each.job_id for each in fired] == in_order[: len(fired)]
        assert max(second.at - first.at for first, second in pairwise(fired)) < 3


@pytest.mark.django_db(transaction=True)
def test_a_backlog_that_yields_nothing_does_not_hide_a_timer_that_is_nearly_due(monkeypatch):
    job, store = scripted("taken"), store_for("default")
    [due] = store.upcoming(TimerFilter(), 1)
    TimerJob.objects.filter(pk=job.pk).delete()  # as if another worker had been quicker
    nearly_due = due._replace(lane=due.lane._replace(queue="other"), seconds=0.01)
    monkeypatch.setattr(type(store), "upcoming", lambda *arguments: [due, nearly_due])
    assert Worker("default", TimerFilter()).drain() <= 0.01


def rows_read():
    """By this transaction so far, from the timers table and its indexes."""
    [(rows,)] = sql(
        "SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class "
        "WHERE relname LIKE 'statichart_timers_%' AND relkind IN ('r', 'i')"
    )
    return rows


@pytest.mark.parametrize("statistics", ["of an empty table", "of dead rows", "of the full table"])
@pytest.mark.parametrize("scopes", [1, 20_000])
def test_no_call_reads_more_rows_for_a_large_backlog(statistics, scopes, backlog):
    """Counting rows, unlike timing, gives the same answer on a busy machine."""
    analyse = f"ANALYZE {TimerJob._meta.db_table}"
    if statistics == "of dead rows":  # as after a prune that left nothing
        backlog(scopes=20)
        TimerJob.objects.all().delete()
    sql(analyse)
    for n in range(10):  # the server settles on its plans while the table is small
        scripted("early", ordinal=n + 1)
        TimerJob.objects.arm("early", "armed", after="1h")
        TimerJob.objects.cancel("early", "armed")
    fire()
    backlog(scopes=scopes, each=20_000 // scopes)
    if statistics == "of the full table":
        sql(analyse)
    with transaction.atomic():
        before = rows_read()
        for n in range(10):
            scripted("busy 0", ordinal=10**6 + n, send_id="other", delay_ms=60_000)
            TimerJob.objects.schedule_many([("busy 0", effect(ordinal=n + 1))])
            TimerJob.objects.arm("busy 0", "armed", after="1h")
            TimerJob.objects.cancel("busy 0", "other")
        assert 0 < rows_read() - before < 2000
    with transaction.atomic():
        before, worker = rows_read(), Worker("default", TimerFilter())
        # On a busy machine, so short a drain may end before its first timer.
        wait_until(lambda: (worker.drain(0.05), worker.tally["delivered"])[1])
        assert 0 < rows_read() - before < 2000 + 200 * worker.tally["delivered"]
