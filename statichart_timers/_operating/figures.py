"""What each figure counts, and since when timers have been waiting.

The admin's list and overview, the commands' filters, `get_status` and the collector all ask here,
so they cannot disagree. Each function looks only at the `timers` that it is given.
"""

from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from typing import NamedTuple

from django.db.models import Q
from django.db.models.functions import Coalesce, Greatest

from .._core.states import PENDING, READY
from .._store import clock
from .._store.base import Lane
from ..models import TimerJob, TimerQuerySet
from ..models._changes import CANCEL, FAILED
from ..models._late_cancel import cancelled_late
from ..models._states import State

#: A healthy cluster is never this late, so a longer wait is trouble.
LATE = timedelta(seconds=30)

#: What a list can be narrowed to: each state, all the pending ones together, and the failed
#: timers that were dismissed, which "failed" leaves out.
STATE_NAMES = ("pending", *State.values, "dismissed")


class Wait(NamedTuple):
    """A timer that should have fired, or finished, by now."""

    since: datetime
    job_id: int
    #: It is executing past its timeout, so it waits for a rescue and not for a worker.
    timed_out: bool = False


def counted_as(name: str) -> Q:
    """The timers behind one of `STATE_NAMES`."""
    if name == "pending":
        return CANCEL.reach
    if name == State.FAILED:
        return FAILED
    if name == "dismissed":
        return Q(state=State.FAILED, dismissed_at__isnull=False)
    return Q(state=name) & ~cancelled_late() if name in PENDING else Q(state=name)


def ready(timers: TimerQuerySet) -> TimerQuerySet:
    """Those that fire once their `run_at` has come, in the order of their index."""
    return timers.all()._uncancelled(*READY).order_by(*Lane._fields, "run_at")


def ready_lanes(timers: TimerQuerySet) -> Iterator[Lane]:
    """The lanes that hold a timer to fire, whether or not the settings still name them."""
    lanes = ready(timers).values_list(*Lane._fields)
    found = lanes.first()
    while found:
        yield (lane := Lane(*found))
        in_queue = lanes.filter(queue=lane.queue, delivery__gt=lane.delivery)
        found = in_queue.first() or lanes.filter(queue__gt=lane.queue).first()


def could_fire_at(job: TimerJob) -> datetime:
    """Lag counts from here. A timer cannot fire before it is stored, or resumed."""
    return max(map(clock.to_utc, (job.run_at, job.resumed_at or job.created_at)))


def longest_waits(timers: TimerQuerySet, lanes: Iterable[Lane], now: datetime) -> dict[str, Wait]:
    """The longest wait in each queue that has one. Overdue timers are looked for in `lanes`."""
    waits: dict[str, Wait] = {}
    for lane in lanes:
        if wait := _longest_overdue(ready(timers).filter(**lane._asdict(), run_at__lte=now)):
            wait = wait._replace(since=min(wait.since, now))
            waits[lane.queue] = min(waits.get(lane.queue, wait), wait)
    # With no cluster left to rescue it, a dead worker's timer stays executing.
    running = timers.filter(state=State.EXECUTING, timeout__isnull=False).order_by()
    for pk, queue, began, timeout in running.values_list("pk", "queue", "attempted_at", "timeout"):
        wait = Wait(clock.to_utc(began) + timedelta(seconds=timeout or 0), pk, timed_out=True)
        if wait.since < now:
            waits[queue] = min(waits.get(queue, wait), wait)
    return waits


def _longest_overdue(overdue: TimerQuerySet) -> Wait | None:
    overdue = overdue.defer("payload")
    if (first := overdue.first()) is None:
        return None
    # No index has the order of `could_fire_at`. But only a timer with a `run_at` before the
    # first one's wait began can have waited longer. Usually there can be none, so do not ask.
    longest, since = first, could_fire_at(first)
    if since > clock.to_utc(first.run_at):
        by_wait = Greatest("run_at", Coalesce("resumed_at", "created_at"))
        longest = overdue.filter(run_at__lt=since).order_by(by_wait).first() or first
    return Wait(could_fire_at(longest), longest.pk)
