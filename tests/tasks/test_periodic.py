"""Periodic jobs. To declare one again under its name is to deploy a change."""

import re
from datetime import UTC, datetime, timedelta
from io import StringIO

import pytest
from django.conf import settings
from django.core.management import CommandError, call_command

from statichart_timers import Discarded, InvalidTimer, Retry, current_timer, periodic
from statichart_timers._tasks import periodic as jobs
from statichart_timers.models import TimerJob
from statichart_timers.testing import TimerClock
from tests.apps.plans.models import Entry
from tests.operating.pages import LIST, agree, words
from tests.support.processes import Cluster
from tests.support.servers import kill_all
from tests.support.timers import fire, together
from tests.support.waiting import wait_until
from tests.tasks.functions import refuse

timers = TimerJob.objects
MIDNIGHT = datetime(2030, 1, 1, tzinfo=UTC)


@pytest.fixture
def clock(db):
    with TimerClock(MIDNIGHT, raise_errors=False) as clock:
        yield clock


def deploy(during=lambda: None, **options):
    @periodic(name="report", **options)
    def report():
        Entry.objects.create(kind="report")
        return during()

    report.start()
    return report


def runs():
    """In hours since midnight."""
    times = Entry.objects.order_by("pk").values_list("at", flat=True)
    return [(at - MIDNIGHT) / timedelta(hours=1) for at in times]


def test_it_runs_by_its_rule_and_under_the_clock_only_if_asked(clock):
    @periodic(cron="0 3 * * *", tz="Europe/Paris")
    def nightly():
        Entry.objects.create(kind="report")
        return {"rows": 3}

    assert clock.advance("1d") == []
    nightly.start()
    assert [job.result for job in clock.advance("2d")] == [{"rows": 3}] * 2
    assert (runs(), nightly()) == ([26, 50], {"rows": 3})


def test_starting_again_keeps_its_pace_and_after_an_outage_it_runs_once(clock):
    deploy(every="1h")
    clock.advance("30m")
    deploy(every="60m")
    clock.advance("30m")
    timers.pause_delivery("default")
    clock.advance("330m")
    deploy(every="1h")
    timers.unpause_delivery("default")
    clock.advance("1h")
    assert runs() == [1, 6.5, 7]


def test_a_changed_rule_and_changed_options_take_over(clock):
    deploy(every="1h")
    clock.advance("90m")
    deploy(cron="0 */4 * * *", tz="UTC", delivery="script", timeout="9s", atomic=False)
    fired = clock.advance("7h")
    assert runs() == [1, 4, 8]
    assert {(job.delivery, job.timeout, job.runner) for job in fired} == {("script", 9, "thread")}


def test_a_changed_rule_loses_no_run_that_is_due(clock):
    deploy(every="1h")
    timers.pause_delivery("default")
    clock.advance("90m")
    deploy(every="5h")
    timers.unpause_delivery("default")
    clock.advance("10h")
    assert runs() == [1.5, 6, 11]


@pytest.mark.parametrize("atomic", [True, False])
def test_a_changed_rule_lets_the_running_job_finish(clock, atomic):
    def meanwhile():
        deploy(every="5h", atomic=atomic)
        assert not current_timer().cancel_requested()

    deploy(meanwhile, every="1h", atomic=atomic)
    assert [job.state for job in clock.advance("11h")] == ["delivered"] * 3
    assert runs() == [1, 6, 11]


def test_a_suspended_job_stays_so_and_a_cancelled_one_comes_back(clock):
    deploy(every="1h")
    timers.all().suspend()
    for every in "1h", "2h":
        deploy(every=every)
        assert clock.advance("150m") == []
    timers.all().resume()
    clock.advance("2h")
    timers.all().cancel_pending()
    deploy(every="2h")
    clock.advance("2h")
    assert runs() == [7, 9]


def test_a_run_now_leaves_the_series_alone(clock):
    report = deploy(every="1h")
    assert report.run_now() == report.run_now()
    clock.advance("2h")
    assert runs() == [0, 1, 2]


def test_a_failed_run_is_retried_and_handed_over_and_the_series_goes_on(clock):
    failures = []
    report = deploy(lambda: 1 / 0, every="1h", retry=Retry(2, backoff="1m"))
    report.on_failure(failures.append)
    clock.advance("150m")
    assert [(each.error_type, each.attempts) for each in failures] == [("ZeroDivisionError", 2)] * 2
    assert runs() == []  # each was rolled back


@pytest.mark.parametrize("atomic", [True, False])
def test_a_discard_skips_one_run_and_ends_no_series(clock, atomic):
    deploy(lambda: Discarded("nothing to do"), every="1h", atomic=atomic)
    assert [job.state for job in clock.advance("2h")] == ["discarded"] * 2
    deploy(lambda: 1 / 0, every="1h", retry=Retry(1)).on_failure(lambda _: Discarded("known"))
    assert [job.state for job in clock.advance("2h")] == ["failed", "discarded"] * 2


def test_an_async_job_runs_on_the_event_loop(transactional_db):
    @periodic(every="1h", atomic=False)
    async def count():
        return [await Entry.objects.acount(), current_timer().runner]

    count.run_now()
    fire()
    assert timers.get().result == [0, "async"]


def test_a_removed_job_is_reported(clock):
    deploy(every="1h")
    call_command("timers_check", verbosity=0)
    del jobs._registry["report"]
    with pytest.raises(CommandError):
        call_command("timers_check", stdout=(output := StringIO()))
    assert "the periodic job 'report' is no longer declared" in output.getvalue()
    assert "timers_cancel --scope periodic:report" in clock.advance("1h")[0].last_error


def test_a_job_that_cannot_start_keeps_no_other_from_it(db, caplog):
    periodic(every="1h", name="first", delivery="gone")(lambda: None)
    periodic(every="1h", name="second")(lambda: None)
    jobs.start_all()
    assert timers.get().event == "second"
    assert "'first' cannot be started" in caplog.text


@pytest.mark.once
@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({}, "cron or every"),
        ({"cron": "@daily", "every": "1h"}, "cron or every"),
        ({"every": "1h", "tz": "UTC"}, "tz is for cron"),
        ({"every": "1h", "retry": 3}, "retry must be a Retry"),
        ({"every": 60}, "^every cannot be 60"),
        ({"every": "1h"}, "no arguments"),
    ],
)
def test_a_wrong_declaration_is_refused(options, problem):
    with pytest.raises(InvalidTimer, match=problem):
        periodic(**options)(lambda target, event: None)


@pytest.mark.once
def test_a_task_is_no_periodic_job():
    with pytest.raises(InvalidTimer, match="Leave @task out"):
        periodic(every="1h")(refuse)


def test_calls_that_race_keep_one_series(transactional_db):
    report = periodic(every="1h", name="report")(lambda: None)
    together(6, lambda _: report.start())
    assert timers.pending().count() == 1


def release(every):
    apps = [*settings.INSTALLED_APPS, "tests.apps.jobs"]
    return {"env": {"REPORT_EVERY": every}, "INSTALLED_APPS": apps}


def test_three_clusters_keep_one_series_through_a_rolling_deploy(running, start_command):
    def interval():
        return [job.rule.interval.total_seconds() for job in timers.pending()]

    q = {"timer_workers": 1, "workers": 1}
    old = [running(Cluster(q, **release("1s"))) for _ in range(3)]
    for cluster in old:
        cluster.ready()
    wait_until(lambda: timers.filter(state="delivered").count() >= 3, every=0.1)
    due = sorted(timers.filter(state="delivered").values_list("due_at", flat=True))
    assert {(each - due[0]).microseconds for each in due} == {0}
    assert len(set(due)) == len(due)
    start_command("timers_fire", "--forever", **release("1h"))
    wait_until(lambda: interval() == [3600], timeout=60, every=0.1)
    # An old cluster's new processes have the old code.
    kill_all(old[0].timer_processes)
    wait_until(lambda: old[0].log.count("firing timers at") == 4, every=0.1)
    assert old[0].stop() == 0
    assert interval() == [3600]


def test_the_admin_shows_the_last_and_the_next_run_and_runs_it_now(clock, staff):
    deploy(every="1h")
    periodic(cron="@daily", name="<b>new</b>")(lambda: None)
    clock.advance("80m")
    client = staff("view_timerjob")
    assert re.search(r"Periodic jobs .* report \(periodic job\) in 40", words(client.get(LIST)))
    page = words(client.get(f"{LIST}periodic/"))
    assert re.search("report .* last run delivered 20.* next run scheduled in 40", page), page
    assert re.search("<b>new</b> .* It begins when a cluster next starts", page)
    assert "Run now" not in page
    assert client.post(f"{LIST}periodic/run/?job=report").status_code == 403
    client = staff("change_timerjob")
    assert client.post(f"{LIST}periodic/run/?job=gone").status_code == 404
    question = client.get(f"{LIST}periodic/run/?job=report")
    assert clock.advance("10m") == []
    assert "“report” is due now." in words(agree(client, question))
    clock.advance("30m")
    assert runs() == [1, 1.5, 2]


def test_the_command_runs_it_now(clock):
    deploy(every="1h")
    with pytest.raises(CommandError, match=r"There are: \['report'\]"):
        call_command("timers_run", "reprot")
    call_command("timers_run", "report", verbosity=0)
    clock.advance("0s")
    assert runs() == [0]
