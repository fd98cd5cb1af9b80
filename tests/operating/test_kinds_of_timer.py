"""How series, failure steps and the timers of functions are shown."""

from datetime import UTC, datetime

import pytest

from statichart_timers.models import TimerJob
from statichart_timers.schedules import Every, WorkingHours
from statichart_timers.testing import TimerClock
from tests.apps.plans.functions import nudge
from tests.apps.plans.models import Plan
from tests.support.timers import fire

from .pages import LIST, page_of, words
from .rows import run

pytestmark = pytest.mark.django_db


@pytest.fixture
def plan():
    return Plan.objects.create()


@pytest.fixture
def clock(settings):
    """It starts on a Monday."""
    settings.TIME_ZONE = "UTC"
    with TimerClock(datetime(2030, 1, 7, 9, tzinfo=UTC), raise_errors=False) as clock:
        yield clock


def test_a_series_shows_its_rule_and_the_times_at_which_it_then_fires(clock, admin_client, plan):
    office = WorkingHours({"mon-fri": "09:00-17:00"})
    job = plan.timers.arm("renew", every=Every("5h", times=3), calendar=office)
    page, terminal = words(admin_client.get(page_of(job))), run("timers_show", job.pk)
    assert "renew (series)" in words(admin_client.get(LIST))
    first, *later = clock.advance("7d")
    assert len(later) == 2
    for part in (job.rule, office, *(f"{each.due_at:%Y-%m-%d %H:%M}" for each in later)):
        assert str(part) in page
        assert str(part) in terminal
    assert ("occurrence 3" in page, "occurrence 4" in page) == (True, False)
    assert "occurrence 2" not in run("timers_show", first.pk)


def test_a_suspended_series_says_that_resuming_skips(clock, admin_client, plan):
    job = plan.timers.arm("renew", every="1h")
    plan.timers.suspend("renew")
    assert "If it is resumed now, it fires in 60 min." in run("timers_show", job.pk)
    clock.advance("90m")
    assert "Resuming it skips this occurrence" in run("timers_show", job.pk)
    assert "skipped if resumed" in words(admin_client.get(LIST))
    plan.timers.resume("renew")
    assert clock.advance("1m") == []


def test_a_failure_and_its_step_are_shown_as_such(admin_client, plan):
    job = plan.will(["decline"], on_failure=[["snooze", "1h"]]).timers.arm("charge", after="0s")
    fire()
    assert "It was handed to its failure handler" in words(admin_client.get(page_of(job)))
    step = words(admin_client.get(page_of(TimerJob.objects.pending().get())))
    assert "This is a failure step" in step
    assert "failure handed over CardDeclined: no funds" in step
    assert "charge (failure step)" in words(admin_client.get(LIST))


def test_the_attempts_are_those_of_the_handlers_own_policy(plan):
    job = plan.will(["throw"]).timers.arm("charge", after="0s")
    fire()
    assert "Attempt 1 of 4 went wrong." in run("timers_show", job.pk)


def test_a_functions_timer_names_the_function_and_its_row_or_key(admin_client, admin_user):
    page = admin_client.get(page_of(nudge.arm(admin_user, after="1h")))
    assert f"function {nudge.name}" in words(page)
    assert f'href="/admin/auth/user/{admin_user.pk}/change/"' in page.text
    assert "key catalogue" in words(admin_client.get(page_of(nudge.arm("catalogue", after="1h"))))


def test_a_rule_that_cannot_be_read_breaks_no_page(admin_client, plan):
    job = plan.timers.arm("renew", every="1h")
    TimerJob.objects.update(extras={**job.extras, "v": 99}, state="retryable")
    assert "format version 99" in words(admin_client.get(page_of(job)))
    assert "renew" in words(admin_client.get(LIST))


def test_a_list_of_series_takes_no_query_for_each(admin_client, django_assert_max_num_queries):
    TimerJob.objects.arm("first", "poll", every="1h")
    with django_assert_max_num_queries(40) as for_one:
        admin_client.get(LIST, {"event": "poll"})
    most = len(for_one)
    for number in range(30):
        TimerJob.objects.arm(f"s{number}", "poll", every="1h")
    with django_assert_max_num_queries(most):
        admin_client.get(LIST, {"event": "poll"})
