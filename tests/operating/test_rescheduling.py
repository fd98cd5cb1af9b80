"""`timers_reschedule`."""

from datetime import UTC, datetime, timedelta

import pytest
from django.core.management import CommandError

from statichart_timers._operating import changes
from statichart_timers.models import TimerJob
from statichart_timers.schedules import WorkingHours
from tests.support.timers import fresh

from .rows import report, run, timer

pytestmark = pytest.mark.django_db


def test_it_moves_pending_timers_by_a_duration_or_to_a_time(settings):
    settings.TIME_ZONE = "Europe/Paris"
    job, done = timer(), timer(state="delivered")
    assert run("timers_reschedule", "--all", "--by", "5h", "--dry-run").startswith("Dry run: 1 ")
    assert report("timers_reschedule", "--all", "--by=-2h")["skipped"] == {"delivered": 1}
    assert (fresh(job).due_at, fresh(done).due_at) == (job.due_at - timedelta(hours=2), done.due_at)
    for at, hour in ("2040-01-31 09:00", 8), (" 2040-01-31T09:00Z ", 9):
        assert run("timers_reschedule", "--id", job.pk, "--at", at) == "Rescheduled 1 timer.\n"
        assert fresh(job).run_at == datetime(2040, 1, 31, hour, tzinfo=UTC)


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ([], "either --at or --by"),
        (["--by", "1h", "--at", "2040-01-01"], "either --at or --by"),
        (["--by", "soon"], "by cannot be 'soon'"),
        (["--at", "01/02/2040"], "--at cannot be"),
        (["--at", "2040-10-28 02:30"], "ambiguous"),
        (["--at", "9000-01-01"], "within 100 years"),
    ],
)
def test_a_bad_time_is_refused_even_in_a_dry_run(settings, arguments, problem):
    settings.TIME_ZONE = "Europe/Paris"
    with pytest.raises(CommandError, match=problem):
        run("timers_reschedule", "--all", "--dry-run", *arguments)


def test_it_moves_all_or_none(monkeypatch):
    monkeypatch.setattr(changes, "BATCH", 1)
    first = timer(due_in=0)
    TimerJob.objects.arm("a", "b", after="1h", calendar=WorkingHours({"mon": "09:00-17:00"}))
    with pytest.raises(CommandError, match="days and weeks are ambiguous"):
        run("timers_reschedule", "--all", "--by", "2d")
    assert fresh(first).due_at == first.due_at
