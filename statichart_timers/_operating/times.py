"""Where a timer stands in time, by the database's clock at the moment that it was read."""

from datetime import datetime, timedelta
from typing import Any

from .._core.states import READY
from .._store import clock
from ..models import TimerJob, TimerQuerySet
from ..models._fields import DatabaseNow
from .figures import LATE, could_fire_at


def for_display(timers: TimerQuerySet) -> TimerQuerySet:
    """Without their payloads, and with the clock as `now`, which the functions below need."""
    return timers.defer("payload", "stored_checkpoint", "stored_result").annotate(now=DatabaseNow())


def offset(job: Any, moment: datetime) -> timedelta:
    """How far ahead the moment is."""
    return clock.to_utc(moment) - clock.to_utc(job.now)


def due(job: TimerJob) -> datetime:
    """Its deadline or, if an operator made it due ahead of that, the earlier time."""
    return min(job.due_at, job.run_at, key=clock.to_utc)


def waited(job: TimerJob) -> timedelta:
    return -offset(job, could_fire_at(job))


def is_overdue(job: TimerJob) -> bool:
    return job.state in READY and offset(job, job.run_at) <= timedelta(0)


def is_late(job: TimerJob) -> bool:
    return job.state in READY and waited(job) > LATE
