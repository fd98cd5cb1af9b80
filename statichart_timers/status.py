"""Are timers firing? The figures behind `timers_status` and the Prometheus collector."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property

from django.db import DEFAULT_DB_ALIAS
from django.db.models import Count

from ._conf import config
from ._core.states import PENDING
from ._operating.figures import Wait, counted_as, longest_waits, waits_for
from ._operating.stuck import stuck_counts
from ._store import clock, store_for
from ._store.base import Lane
from .models import TimerJob, TimerQuerySet
from .models._holds import HELD, PAUSED
from .models._states import State

__all__ = ["Figures", "Status", "get_status"]


@dataclass(frozen=True, kw_only=True)
class Figures:
    """Counts of timers. All but `executing` and `failed` are among the `pending`."""

    pending: int
    overdue: int
    retrying: int
    suspended: int
    executing: int
    failed: int
    #: Due, but not overdue: they wait for a pause to end, or for a `RATE` or a `CONCURRENCY`.
    paused: int = 0
    held: int = 0
    #: When the timer that has waited longest could first have fired, and how long ago that is.
    waiting_since: datetime | None
    lag: timedelta
    #: That timer is executing past its timeout: its worker is lost, and nobody has rescued it.
    awaits_rescue: bool = False


@dataclass(frozen=True, kw_only=True)
class Status(Figures):
    """The figures of all queues together, at `now` by the database's clock."""

    now: datetime
    queues: Mapping[str, Figures]
    _database: str = field(default=DEFAULT_DB_ALIAS, repr=False, compare=False)

    @cached_property
    def stuck(self) -> int:
        """How many workflows are stuck, whichever timers were counted.

        It reads the table of each `ChartModel`, so it is worked out only when you ask.
        """
        return sum(stuck_counts(self._database).values())


def get_status(timers: TimerQuerySet | None = None) -> Status:
    """Count `timers` (by default all), and find how long the oldest due one has waited.

    If the database cannot answer, this raises.
    """
    timers = (TimerJob.objects if timers is None else timers).all()._unsliced().order_by()
    # A queue in the settings is reported even when it is empty, so that its metrics never vanish.
    counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    counts.update({delivery.queue: Counter() for delivery in config().deliveries.values()})
    # Each alternative is the condition of an index, so delivered timers need not be read.
    counted = timers.filter(counted_as("pending") | counted_as("executing") | counted_as("failed"))
    now = store_for(timers.db).now()
    groups = counted.annotate(waits_for=waits_for(now)).values_list(
        "state", "waits_for", *Lane._fields
    )
    overdue = set()
    for state, reason, *columns, count in groups.annotate(count=Count("*")):
        lane = Lane(*columns)
        counts[lane.queue][state] += count
        if reason is not None:
            counts[lane.queue][reason or "overdue"] += count
        if reason == "":
            overdue.add(lane)
    waits = longest_waits(timers, overdue, now)

    total = _figures(sum(counts.values(), Counter()), min(waits.values(), default=None), now)
    queues = {queue: _figures(counts[queue], waits.get(queue), now) for queue in sorted(counts)}
    return Status(**vars(total), now=clock.for_host(now), queues=queues, _database=timers.db)


def _figures(counts: Counter[str], wait: Wait | None, now: datetime) -> Figures:
    return Figures(
        pending=sum(counts[state] for state in PENDING),
        overdue=counts["overdue"],
        retrying=counts[State.RETRYABLE],
        suspended=counts[State.SUSPENDED],
        executing=counts[State.EXECUTING],
        failed=counts[State.FAILED],
        paused=counts[PAUSED],
        held=counts[HELD],
        waiting_since=clock.for_host(wait.since) if wait else None,
        lag=now - wait.since if wait else timedelta(0),
        awaits_rescue=bool(wait and wait.timed_out),
    )
