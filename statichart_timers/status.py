"""Are timers firing? The figures behind `timers_status` and the Prometheus collector."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta

from django.db.models import Count, Min, Q

from ._conf import config
from ._core.states import PENDING, READY
from ._store import clock, store_for
from .models import TimerJob, TimerQuerySet
from .models._late_cancel import cancelled_late
from .models._states import State

__all__ = ["Figures", "Status", "get_status"]


@dataclass(frozen=True, kw_only=True)
class Figures:
    """Counts of timers. `overdue`, `retrying` and `suspended` are all among the `pending`."""

    pending: int
    overdue: int
    retrying: int
    suspended: int
    executing: int
    failed: int
    #: When the timer that has waited longest came due, and how long ago that is.
    waiting_since: datetime | None
    lag: timedelta


@dataclass(frozen=True, kw_only=True)
class Status(Figures):
    """The figures of all queues together, at `now` by the database's clock."""

    now: datetime
    queues: Mapping[str, Figures]


def get_status(timers: TimerQuerySet | None = None) -> Status:
    """Count `timers`, by default all. If the database cannot answer, this raises."""
    timers = (TimerJob.objects if timers is None else timers).all()._unsliced().order_by()
    # A queue in the settings is reported even when it is empty, so that its metrics never vanish.
    counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    counts.update({delivery.queue: Counter() for delivery in config().deliveries.values()})
    # Each alternative is the condition of an index, so finished timers need not be read.
    unfinished = timers.filter(
        Q(state__in=PENDING) | Q(state=State.EXECUTING) | Q(state=State.FAILED)
    ).exclude(cancelled_late(), state__in=PENDING)
    now, oldest = store_for(timers.db).now(), dict[str, datetime]()
    groups = unfinished.values_list("queue", "state").annotate(
        count=Count("*"), due=Count("run_at", filter=Q(run_at__lte=now)), first=Min("run_at")
    )
    for queue, state, count, due, first in groups:
        counts[queue][state] = count
        if due and state in READY:
            counts[queue]["overdue"] += due
            oldest[queue] = min(oldest.get(queue, now), clock.to_utc(first))
    # With no cluster left to rescue it, a dead worker's timer stays executing.
    running = timers.filter(state=State.EXECUTING, timeout__isnull=False)
    for queue, began, timeout in running.values_list("queue", "attempted_at", "timeout"):
        if (timed_out := clock.to_utc(began) + timedelta(seconds=timeout or 0)) < now:
            oldest[queue] = min(oldest.get(queue, now), timed_out)

    total = _figures(sum(counts.values(), Counter()), min(oldest.values(), default=None), now)
    queues = {queue: _figures(counts[queue], oldest.get(queue), now) for queue in sorted(counts)}
    return Status(**vars(total), now=clock.for_host(now), queues=queues)


def _figures(counts: Counter[str], oldest: datetime | None, now: datetime) -> Figures:
    return Figures(
        pending=sum(counts[state] for state in PENDING),
        overdue=counts["overdue"],
        retrying=counts[State.RETRYABLE],
        suspended=counts[State.SUSPENDED],
        executing=counts[State.EXECUTING],
        failed=counts[State.FAILED],
        waiting_since=oldest and clock.for_host(oldest),
        lag=now - (oldest or now),
    )
