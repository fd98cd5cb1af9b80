"""Skipping one occurrence of a series. Its timer then stands for the next."""

from datetime import datetime
from typing import Any

from .._store import store_for
from ..schedules._series import Series
from ._columns import TimerColumns
from ._states import State


def next_in_place_of(job: TimerColumns, now: datetime) -> Series | None:
    """`None` if the series has nothing left."""
    if (series := job._series) is None:
        return None
    if not series.rule.catch_up:  # firing it would pass over those that were missed, too
        series = series.moved_to(now)
    return series.skipped()


def skip(timers: Any) -> int:
    """`timers` are locked, and are in the reach of `SKIP`."""
    now, jobs = store_for(timers.db).now(), list(timers.defer("payload"))
    for job in jobs:
        one = timers._all().filter(pk=job.pk)
        if (series := next_in_place_of(job, now)) is None:
            one._mark_cancelled()
            continue
        one.update(
            state=State.SUSPENDED if job.state == State.SUSPENDED else State.SCHEDULED,
            due_at=series.occurrence,
            run_at=series.occurrence,
            extras=job._extras.with_series(series).stored,
        )
    return len(jobs)
