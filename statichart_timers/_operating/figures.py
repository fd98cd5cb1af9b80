"""What each figure counts, and since when timers have been waiting.

The admin's list and overview, the commands' filters, `get_status` and the collector all ask here,
so they cannot disagree. Each function looks only at the `timers` that it is given.
"""

from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from typing import NamedTuple

from django.db.models import Case, Q, Value, When
from django.db.models.functions import Coalesce, Greatest
from django.db.models.lookups import Exact

from .._core.states import PENDING, READY
from .._store import clock
from .._store.base import Lane
from ..models import TimerJob, TimerQuerySet
from ..models._changes import CANCEL, FAILED
from ..models._fields import DatabaseNow
from ..models._holds import Hold, holds_in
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


def waits_for(now: datetime | None = None) -> Case:
    """For a due timer, `"paused"`, `"held"`, or `""` for a worker. For any other, `None`."""
    is_due = Q(state__in=READY, run_at__lte=now or DatabaseNow())
    return Case(When(is_due, then=Hold()), default=Value(None))


def with_hold(reason: str, reasons: dict[str, str] | None = None) -> Q:
    """Of the due timers, those that `waits_for` gives this reason."""
    return Q(Exact(Hold(reasons), reason))


def ready(timers: TimerQuerySet) -> TimerQuerySet:
    """Those that fire once their `run_at` has come, in the order of their index."""
    return timers.all()._uncancelled(*READY).order_by(*Lane._fields, "run_at")


def ready_lanes(timers: TimerQuerySet) -> Iterator[Lane]:
    """The lanes that hold a timer to fire, whether or not the settings still name them."""
    lanes = ready(timers).values_list(*Lane._fields)
    found = lanes.first()
    while found:
        yield (lane := Lane(*found))
        # Hop through the index: the last column that can still grow does so.
        columns = list(lane._asdict().items())
        later = (
            lanes.filter(Q(*columns[:index], (f"{name}__gt", value))).first()
            for index, (name, value) in reversed(list(enumerate(columns)))
        )
        found = next(filter(None, later), None)


def could_fire_at(job: TimerJob) -> datetime:
    """Lag counts from here. A timer cannot fire before it is stored, or resumed."""
    return max(map(clock.to_utc, (job.run_at, job.resumed_at or job.created_at)))


def longest_waits(timers: TimerQuerySet, lanes: Iterable[Lane], now: datetime) -> dict[str, Wait]:
    """The longest wait in each queue that has one. Overdue timers are looked for in `lanes`."""
    waits: dict[str, Wait] = {}
    holds = holds_in(timers.db)
    due = ready(timers).filter(
        with_hold("", holds.reasons) if holds.reasons else Q(), run_at__lte=now
    )
    for lane in lanes:
        if lane.delivery in holds.reasons:
            continue
        if wait := _longest_overdue(due.filter(**lane._asdict())):
            since = max(wait.since, holds.free_since.get(lane.delivery, wait.since))
            wait = wait._replace(since=min(since, now))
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
