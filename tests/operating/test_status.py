"""The same figures from the command, from Python and from Prometheus."""

import importlib
import sys
from datetime import timedelta

import pytest
from django.core.management import CommandError
from django.db import DatabaseError, connection
from django.utils import timezone
from prometheus_client import CollectorRegistry

from statichart_timers.contrib.prometheus import TimerCollector
from statichart_timers.models import TimerJob
from statichart_timers.status import get_status
from tests.support.timers import fire, scripted

from .rows import one_of_each, report, run, timer

pytestmark = pytest.mark.django_db

COUNTS = {"pending": 4, "overdue": 3, "retrying": 1, "suspended": 1, "executing": 1, "failed": 1}


@pytest.mark.django_db(transaction=True)
def test_the_command_the_call_and_the_collector_agree():
    jobs = one_of_each(due_in=-600)
    timer("elsewhere", queue="money")
    (registry := CollectorRegistry()).register(TimerCollector())

    def sample(name):
        labels = {"database": "default", "queue": "timers"}
        return registry.get_sample_value(f"statichart_timers_{name}", labels)

    status, document = get_status(), report("timers_status")
    assert {name: getattr(status.queues["timers"], name) for name in COUNTS} == COUNTS
    assert {name: document["queues"]["timers"][name] for name in COUNTS} == COUNTS
    assert {name: sample(name) for name in COUNTS} == COUNTS
    assert (status.pending, document["pending"], status.queues["money"].overdue) == (5, 5, 0)
    assert status.waiting_since == jobs["scheduled"].run_at
    for lag in (status.lag.total_seconds(), document["lag_seconds"], sample("lag_seconds")):
        assert 599 < lag < 660


def test_check_fails_past_the_max_lag_and_says_since_when():
    job = timer(due_in=-300)
    since = f"{timezone.localtime(job.due_at):%Y-%m-%d %H:%M:%S}"
    assert since in run("timers_status")
    assert since in run("timers_status", "--check", "--max-lag", "10 minutes")
    for arguments in (["--check"], ["--check", "--max-lag", "30s"], ["--max-lag", "30s"]):
        with pytest.raises(CommandError, match=f"waited 5 min, since {since}.* more than 30s"):
            run("timers_status", *arguments)


def test_a_broken_handler_is_reported_though_it_is_never_overdue():
    job = scripted("a", ["throw"])
    fire()
    TimerJob.objects.update(
        due_at=job.due_at - timedelta(hours=1), run_at=job.due_at + timedelta(hours=1)
    )
    timer("b", "failed", due_in=-600)
    assert run("timers_status", "--check").splitlines()[-3:] == [
        "No timer is overdue.",
        "1 timer will be retried after an error: see timers_list --state retryable",
        "1 timer failed for good: see timers_list --state failed",
    ]


def test_a_check_can_watch_one_queue_but_not_a_misspelt_one():
    timer(due_in=-300, queue="bulk")
    assert list(report("timers_status", "--check", "--queue", "timers")["queues"]) == ["timers"]
    with pytest.raises(CommandError, match="has waited"):
        run("timers_status", "--check", "--queue", "bulk")
    with pytest.raises(CommandError, match="'tiemrs' is in no entry of DELIVERIES"):
        run("timers_status", "--check", "--queue", "tiemrs")


def test_an_empty_queue_reports_zeros():
    figures = get_status().queues["timers"]
    assert (figures.pending, figures.waiting_since, figures.lag) == (0, None, timedelta(0))


def test_a_timer_whose_late_cancel_is_on_record_is_not_counted():
    timer("a", "executing", due_in=-600)
    TimerJob.objects.cancel("a", "t")
    assert get_status().executing == 1
    TimerJob.objects.update(state="retryable")
    assert (get_status().pending, get_status().overdue) == (0, 0)


def test_status_works_without_use_tz(settings):
    settings.USE_TZ = False
    job = timer(due_in=-600)
    status = get_status()
    assert (status.waiting_since, status.lag // timedelta(minutes=1)) == (job.run_at, 10)
    assert "10 min ago" in run("timers_list")


@pytest.mark.django_db(transaction=True)
def test_a_database_that_cannot_answer_is_an_error_and_never_zeros():
    with connection.cursor() as cursor:
        cursor.execute("ALTER TABLE statichart_timers_timerjob RENAME TO away")
        try:
            with pytest.raises(CommandError, match="Cannot use the database 'default'"):
                run("timers_status", "--check")
            with pytest.raises(DatabaseError):
                list(TimerCollector().collect())
        finally:
            cursor.execute("ALTER TABLE away RENAME TO statichart_timers_timerjob")


@pytest.mark.django_db(transaction=True, databases=["default", "other"])
def test_the_collector_reads_the_databases_that_it_is_given():
    timer(using="other")
    pending = next(TimerCollector("default", "other").collect())
    assert {s.labels["database"]: s.value for s in pending.samples} == {"default": 0, "other": 1}
    with pytest.raises(ValueError, match="'nowhere' is not in DATABASES"):
        TimerCollector("nowhere")


def test_the_collector_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "prometheus_client.core", None)
    monkeypatch.delitem(sys.modules, "statichart_timers.contrib.prometheus")
    with pytest.raises(ImportError, match=r"statichart-timers\[prometheus\]"):
        importlib.import_module("statichart_timers.contrib.prometheus")


def test_a_dead_workers_timer_that_nobody_rescues_fails_the_check():
    timer(due_in=-600)
    for seconds, lag in (30, 0), (600, 540):
        began = timezone.now() - timedelta(seconds=seconds)
        TimerJob.objects.update(state="executing", timeout=60, attempted_at=began)
        assert get_status().lag.total_seconds() == pytest.approx(lag, abs=20)
    with pytest.raises(CommandError, match="has waited"):
        run("timers_status", "--check")
