"""A series in the admin: its past, and what each action does to it."""

from datetime import UTC, datetime, timedelta

import pytest

from statichart_timers.models import TimerJob
from statichart_timers.schedules import Every
from statichart_timers.testing import TimerClock
from tests.apps.plans.models import Plan

from .pages import agree, ask, page_of, told, words
from .rows import run, timer

pytestmark = pytest.mark.django_db

START, HOUR = datetime(2030, 1, 7, 9, tzinfo=UTC), timedelta(hours=1)


@pytest.fixture
def clock(settings):
    settings.TIME_ZONE = "UTC"
    with TimerClock(START) as clock:
        yield clock


def series(**rule):
    return Plan.objects.create().timers.arm("renew", every=Every("1h", **rule))


def buttons(client, job):
    return {each["name"]: each["url"] for each in client.get(page_of(job)).context["buttons"]}


def test_the_latest_occurrences_are_shown_first(clock, admin_client):
    first = series()
    assert "kept for 7 days (RETENTION)" in words(admin_client.get(page_of(first)))
    fired = clock.advance("36h")
    page = admin_client.get(page_of(TimerJob.objects.pending().get()))
    assert [int(row["id"]) for row in page.context["rows"]] == [job.pk for job in fired[:-21:-1]]


def test_skipping_moves_on_to_the_next_occurrence_once(clock, admin_client):
    job = series()
    assert {"skip", "end_series", "cancel"} & {*buttons(admin_client, job)} == {
        "skip",
        "end_series",
    }
    question = ask(admin_client, "skip", [job, timer(due_in=10**9)])
    assert "due 2030-01-07 11:00:00" in words(question)
    assert told(agree(admin_client, question)) == [
        "Skipped 1 occurrence.",
        "1 skipped: no occurrence of a series, or tried already.",
    ]
    agree(admin_client, question)
    assert [each.due_at for each in clock.advance("3h")] == [START + 2 * HOUR, START + 3 * HOUR]


def test_an_occurrence_that_fires_meanwhile_has_no_other_skipped_for_it(clock, admin_client):
    question = ask(admin_client, "skip", [series()])
    clock.advance("1h")
    assert told(agree(admin_client, question))[0] == "Skipped 0 occurrences."
    assert len(clock.advance("1h")) == 1


def test_skipping_the_last_occurrence_says_that_the_series_ends(clock, admin_client):
    question = ask(admin_client, "skip", [series(until=START + HOUR)])
    assert "its series ends" in words(question)
    assert told(agree(admin_client, question)) == [
        "1 series ends instead: it has no occurrence left."
    ]
    assert clock.advance("5h") == []


@pytest.mark.parametrize(
    ("action", "warning", "done"),
    [
        ("cancel", "none of its later occurrences fires", "Cancelled 1 timer."),
        ("end_series", "No later occurrence fires", "Ended 1 series."),
        ("suspend", "until it is resumed", "Suspended 1 timer."),
    ],
)
def test_it_reaches_a_series_that_fires_meanwhile(clock, admin_client, action, warning, done):
    question = ask(admin_client, action, [series()])
    assert warning in words(question)
    assert len(clock.advance("2h")) == 2
    assert told(agree(admin_client, question)) == [done]
    assert told(agree(admin_client, question))[0] == done
    assert clock.advance("5h") == []


def test_a_series_is_ended_from_its_past_occurrences(clock, admin_client):
    series()
    fired = clock.advance("3h")
    assert list(buttons(admin_client, fired[0])) == ["end_series"]
    assert ask(admin_client, "cancel", fired).context["title"] == "Nothing to change"
    question = ask(admin_client, "end_series", [*fired, other := timer(due_in=10**9)])
    assert told(agree(admin_client, question)) == [
        "Ended 1 series.",
        "2 skipped: an earlier occurrence of a series that is counted.",
        "1 skipped: not in a series.",
    ]
    assert (TimerJob.objects.pending().get(), buttons(admin_client, fired[0])) == (other, {})


def test_resuming_a_series_that_is_over_says_that_it_ends(clock, admin_client):
    job, other = (series(until=START + 2 * HOUR) for _ in range(2))
    TimerJob.objects.all().suspend()
    clock.advance("3h")
    ends = "1 series ends instead: it has no occurrence left."
    assert "Resuming it ends its series" in words(admin_client.get(page_of(job)))
    assert ends in words(question := ask(admin_client, "resume", [job]))
    assert told(agree(admin_client, question)) == [ends]
    assert run("timers_resume", "--id", other.pk) == f"Resumed 0 timers.\n{ends}\n"
    assert not TimerJob.objects.pending().exists()


def test_resume_shows_the_time_that_was_left_and_the_new_due_time(clock, admin_client):
    job = TimerJob.objects.arm("a", "b", after="1h")
    clock.advance("20m")
    TimerJob.objects.all().suspend()
    clock.advance("5h")
    assert "time left 40 min" in words(admin_client.get(page_of(job)))
    question = ask(admin_client, "resume", [job])
    assert "with the 40 min left, then due 2030-01-07 15:00:00" in words(question)
    agree(admin_client, question, keep_remaining="on")
    assert TimerJob.objects.get().due_at == START + 6 * HOUR
