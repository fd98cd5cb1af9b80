"""What resuming or rescheduling changes in a timer that has a series or a calendar.

Any other timer is changed by one UPDATE, in the queryset.
"""

from datetime import datetime, timedelta
from typing import Any

from .._store import clock
from ._columns import TimerColumns
from ._states import State
from ._timing import between, later


def resumed(job: TimerColumns, now: datetime, keep_remaining: bool) -> dict[str, Any] | None:
    """The columns that change, apart from the state. `None` if its series has nothing left."""
    extras, changes = job._extras, dict[str, Any]()
    since = clock.to_utc(job.suspended_at)
    untried = job.attempted_at is None
    skip_until = now
    if keep_remaining and job.state == State.SUSPENDED:
        # A back-off or a snooze is elapsed time, whatever the calendar.
        calendar = extras.calendar if untried else None
        left = between(since, job.run_at, calendar)
        run_at = later(now, left, calendar if left > timedelta(0) else None)
        changes["run_at"] = run_at
        if untried:
            changes["due_at"] = later(job.due_at, between(job.run_at, run_at, None), None)
            skip_until = max(now, run_at)  # or those in between would all follow it at once
    if (series := extras.series) is None:
        return changes
    was_missed = untried and not extras.has_failure and since < clock.to_utc(job.run_at) <= now
    if was_missed and not keep_remaining:
        series = job._series or series
        if (series := series.with_suspension(since, now).skipped()) is None:
            return None
        changes["due_at"] = changes["run_at"] = series.occurrence
    elif series.occurrence < skip_until:
        series = series.with_suspension(since, skip_until)
    return {**changes, "extras": extras.with_series(series).stored}


def moved_in_working_time(job: TimerColumns, by: timedelta) -> dict[str, Any]:
    calendar = job._extras.calendar
    return {"due_at": later(job.due_at, by, calendar), "run_at": later(job.run_at, by, calendar)}


def remaining(job: TimerColumns, now: datetime) -> timedelta:
    """The time to its deadline, which stands still while it is suspended."""
    start = job.suspended_at if job.state == State.SUSPENDED else now
    return max(timedelta(0), between(start, job.due_at, job._extras.calendar))
