"""Keeping a `RATE` for the moments at which handlers really start.

The store counts claims, in a window that is a margin too long. So the rate holds as long as each
handler starts within that margin of its claim. One that would start later is put back.
"""

import time
from collections.abc import Sequence
from datetime import timedelta

from .._conf import config
from .._store import clock
from .._store.base import limit_of
from ..models import TimerJob
from ..models._limits import Start

# The least time from a claim to a check, by alias and place. A slow network delays every start
# alike, and so must not count.
_usual: dict[tuple[str, str], float] = {}


def note_claims(jobs: list[TimerJob], claimed_at: float) -> None:
    """`claimed_at` is just before they were claimed, by `time.monotonic()`."""
    limited = config().limited.get(jobs[0].delivery) if jobs else None
    if limited and limited.rate and not clock.virtual_now:
        for job in jobs:
            job._claimed_at = claimed_at


def is_too_late(job: TimerJob, place: str) -> bool:
    if job._claimed_at is None or (rate := config().delivery(job.delivery).rate) is None:
        return False
    took, usual = time.monotonic() - job._claimed_at, _usual.get((job.delivery, place), 0.0)
    is_late = took > usual + rate.margin
    # It creeps up, so that a process which has become slower does not refuse for ever.
    _usual[job.delivery, place] = usual + rate.margin / 20 if is_late else min(usual, took)
    return is_late


def give_back(jobs: Sequence[TimerJob]) -> None:
    """These were claimed together and never started, so their places in the window are free."""
    if jobs and (limit := limit_of(jobs[0].delivery)) and limit.attempts:
        at = clock.to_utc(jobs[0].attempted_at)
        Start.objects.using(jobs[0]._state.db).create(
            delivery=jobs[0].delivery,
            at=at,
            attempts=-len(jobs),
            keep_until=at + 2 * timedelta(seconds=limit.window),
        )
