"""Where a timer stands in time, by the database's clock at the moment that it was read."""

from datetime import datetime, timedelta
from typing import Any

from .._store import clock
from ..models import TimerJob, TimerQuerySet
from ..models._fields import DatabaseNow
from ..models._holds import holds_in
from .figures import LATE, could_fire_at, waits_for


def for_display(timers: TimerQuerySet) -> TimerQuerySet:
    """Without their payloads, and with `now` and `waits_for`, which the functions below need."""
    timers = timers.defer("payload", "stored_checkpoint", "stored_result")
    return timers.annotate(now=DatabaseNow(), waits_for=waits_for())


def offset(job: Any, moment: datetime) -> timedelta:
    """How far ahead the moment is."""
    return clock.to_utc(moment) - clock.to_utc(job.now)


def due(job: TimerJob) -> datetime:
    """Its deadline or, if an operator made it due ahead of that, the earlier time."""
    return min(job.due_at, job.run_at, key=clock.to_utc)


def waited(job: TimerJob) -> timedelta:
    """For a worker."""
    since = could_fire_at(job)
    free_since = holds_in(job._state.db or TimerJob.objects.db).free_since
    return -offset(job, max(since, free_since.get(job.delivery, since)))


def hold(job: Any) -> str | None:
    """`"paused"` or `"held"` if it is due, and that is what keeps it."""
    return job.waits_for or None


def is_overdue(job: Any) -> bool:
    return bool(job.waits_for == "")


def is_late(job: TimerJob) -> bool:
    return is_overdue(job) and waited(job) > LATE
