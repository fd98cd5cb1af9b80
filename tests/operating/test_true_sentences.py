"""The overview, the list, a timer's page and `timers_status` tell the same, true story."""

from datetime import timedelta

import pytest
from django.utils import timezone

from statichart_timers.admin import _queries
from statichart_timers.models import TimerJob
from statichart_timers.status import get_status

from .pages import LIST, ask, page_of, scopes, words
from .rows import one_of_each, report, run, timer

pytestmark = pytest.mark.django_db


def test_a_dead_clusters_timer_is_late_everywhere_and_they_say_why(admin_client):
    timer(state="executing", due_in=-660, timeout=60)
    shown, why = words(admin_client.get(LIST)), "past its timeout, and has waited 10 min for a"
    assert "Timers are 10 min late" in shown
    assert why in shown
    assert why in run("timers_status")


def test_a_timer_with_a_late_cancel_is_in_no_figure_and_no_list_of_pending_ones(admin_client):
    timer("a", "executing", due_in=-600)
    TimerJob.objects.cancel("a", "t")
    for state in ("scheduled", "retryable"):
        TimerJob.objects.update(state=state)
        shown = words(admin_client.get(LIST))
        assert ("Timers are on time" in shown, f"0 {state}" in shown) == (True, True)
        assert scopes(admin_client, state="pending") == []
        assert scopes(admin_client, state=state) == report("timers_list", "--state", state) == []


def test_the_overview_the_lists_and_the_status_have_the_same_figures(admin_client):
    one_of_each(due_in=-20), timer(state="failed"), timer(state="retryable")
    status = get_status()
    overview = admin_client.get(LIST).context_data["overview"]()
    tiles = {each["state"]: each["tally"].count for each in overview["states"]}
    for state, count in tiles.items():
        assert len(scopes(admin_client, state=state)) == count
        assert len(report("timers_list", "--state", state)) == count
    assert (tiles["retryable"], tiles["failed"]) == (status.retrying, status.failed) == (2, 2)
    assert overview["oldest"]["overdue"].count == status.overdue == 3


def test_a_timer_that_was_made_due_early_is_not_said_to_wait_for_its_deadline(admin_client):
    job = timer(due_in=3 * 3600)
    TimerJob.objects.all().make_due(), TimerJob.objects.all().suspend()
    assert "If it is resumed now, it fires at once." in words(admin_client.get(page_of(job)))
    question = words(ask(admin_client, "resume", [job]))
    assert "fires at once if resumed" in question
    TimerJob.objects.all().resume()
    assert "It was made due ahead of its deadline." in words(admin_client.get(page_of(job)))
    assert "in 3 h" not in question + words(admin_client.get(LIST)) + run("timers_list")


def test_a_suspended_timer_says_when_it_would_fire(admin_client):
    job = timer(state="suspended", due_in=300)
    assert "If it is resumed now, it fires in 5 min." in words(admin_client.get(page_of(job)))


def test_a_timer_that_is_armed_for_the_past_is_not_late_and_hides_none_that_is(admin_client):
    job = TimerJob.objects.arm("a", "b", at=timezone.now() - timedelta(days=3))
    assert get_status().lag < timedelta(minutes=5)
    assert "days late" not in words(admin_client.get(LIST))
    assert "waited 3 days" not in words(admin_client.get(page_of(job)))
    late = timer(due_in=-600)
    assert get_status().waiting_since == late.run_at
    assert "Timers are 10 min late" in words(admin_client.get(LIST))


def test_a_few_scheduled_timers_are_counted_beside_many_retryable_ones(admin_client, monkeypatch):
    monkeypatch.setattr(_queries, "MOST", 3)
    timer(due_in=60), timer(due_in=60)
    for _ in range(10):
        timer(state="retryable")
    assert "2 scheduled 0 available 3+ retryable" in words(admin_client.get(LIST))
    for _ in range(25):
        timer(state="retryable")
    assert "? scheduled" in words(admin_client.get(LIST))


def test_a_list_that_stopped_counting_marks_every_count(admin_client, monkeypatch, settings):
    settings.USE_THOUSAND_SEPARATOR = True
    monkeypatch.setattr(_queries, "MOST", 60)
    for _ in range(61):
        timer()
    shown = words(admin_client.get(LIST, {"q": "s"}))
    for count in ("60+ timers", "Select all 60+", "All 60+ selected", "60+ results"):
        assert count in shown


@pytest.mark.parametrize("then", ["resume", "reschedule"])
def test_only_a_snooze_is_called_one(admin_client, then):
    job, timers = timer(state="failed", due_in=-60, last_error="OSError"), TimerJob.objects.all()
    timers.retry()
    if then == "resume":
        timers.suspend(), timers.resume()
    else:
        timers.reschedule(by="1h")
    assert timers.get().state == "scheduled"
    assert "snooze" not in words(admin_client.get(page_of(job)))


def test_the_time_that_a_timer_was_suspended_is_no_lag(admin_client):
    job = timer(state="suspended", due_in=-3 * 86400)
    TimerJob.objects.all().resume()
    assert get_status().waiting_since == TimerJob.objects.get().resumed_at
    assert report("timers_status", "--max-lag", "5m")["overdue"] == 1
    assert "days late" not in words(admin_client.get(LIST))
    assert "waited 3 days" not in words(admin_client.get(page_of(job)))
    TimerJob.objects.update(resumed_at=timezone.now() - timedelta(minutes=10))
    assert "Timers are 10 min late" in words(admin_client.get(LIST))


@pytest.mark.parametrize("lane", [{"runner": "thread"}, {"rank": 5}])
def test_a_late_timer_is_seen_in_any_lane_of_its_delivery(admin_client, lane):
    timer(), timer(due_in=-600, **lane)
    assert "Timers are 10 min late" in words(admin_client.get(LIST))
