"""Delivering timers that share one transaction.

Each call of a handler has a savepoint, so a failure rolls back its own writes and no others.
"""

import time
from collections.abc import Hashable

from ..._conf import config
from ..._store.base import Store, Sweep
from ...models import TimerJob
from .. import backends, results
from ..outage import other_connection_has_failed
from .single import Attempt, Deliverer

# After this many seconds no further handler starts, since the batch holds its members' rows.
LONGEST = 0.05
# PostgreSQL slows down for everyone once a transaction has over 64 subtransactions. Each call is
# one, and its handler often opens another.
MOST_CALLS = 30
# Seconds for which the timers of an event run alone, once they have got in a batch's way.
UNBATCHED_FOR = 60.0


class BatchSizes:
    """What one worker has learnt about how many timers to claim at once."""

    def __init__(self) -> None:
        self._by_alias: dict[str, int] = {}
        self._unbatched_until: dict[str, float] = {}  # by event

    def apply_to(self, sweep: Sweep) -> None:
        alias, now = sweep.lane.delivery, time.monotonic()
        most = config().deliveries[alias].batch if alias in config().deliveries else 1
        sweep.batch_size = min(most, self._by_alias.get(alias, most))
        self._unbatched_until = {e: end for e, end in self._unbatched_until.items() if end > now}
        sweep.unbatched_events = list(self._unbatched_until) if most > 1 else ()

    def unbatch(self, event: str) -> None:
        self._unbatched_until[event] = time.monotonic() + UNBATCHED_FOR

    def fit(self, alias: str, started: int, calls: int, seconds: float) -> None:
        """Handing timers back is wasted work, so next time claim about as many as will fit."""
        calls_that_fit = min(MOST_CALLS, max(1.0, calls * LONGEST / max(seconds, 1e-6)))
        self._by_alias[alias] = max(2, int(calls_that_fit * started / calls))


def deliver_batch(deliverer: Deliverer, jobs: list[TimerJob], sizes: BatchSizes) -> list[Attempt]:
    """Deliver as many as fit in one short transaction, and hand the rest back."""
    store, began = deliverer.store, time.monotonic()
    attempts: list[Attempt] = []
    calls = started = 0
    is_over = False
    for has_batch_handler, group in _groups(jobs):
        first = group[0]
        if not backends.joins_batches(first):
            sizes.unbatch(first.event)
            attempts += [Attempt(job, results.RUN_ALONE, never_started=True) for job in group]
        elif is_over:
            attempts += [Attempt(job, results.HANDED_BACK, never_started=True) for job in group]
        else:
            # An earlier member may have cancelled this one since it was claimed.
            first.superseded = store.start_next_delivery(
                results.claim_of(first), gives_way=calls > 0
            )
            done = deliverer.together(group) if has_batch_handler else [deliverer.one(first)]
            attempts += done
            calls, started = calls + 1, started + len(done)
            if not any(attempt.keeps_writes for attempt in done):
                store.undo_delivery()
            if done[0].met_lock:
                sizes.unbatch(first.event)
            must_end = done[0].met_lock or deliverer.limit.rang or deliverer.seat.must_rest
            is_over = must_end or _is_full(calls, began, store)
    if calls:
        sizes.fit(jobs[0].delivery, started, calls, time.monotonic() - began)
    return attempts


def _is_full(calls: int, began: float, store: Store) -> bool:
    """A broken connection to another database would cost each further member an attempt."""
    return (
        calls == MOST_CALLS
        or time.monotonic() - began > LONGEST
        or other_connection_has_failed(store.connection.alias)
    )


def _groups(jobs: list[TimerJob]) -> list[tuple[bool, list[TimerJob]]]:
    """The timers for each call, in due order, and whether that call is of a batch handler."""
    groups: dict[Hashable, tuple[bool, list[TimerJob]]] = {}
    for job, key in zip(jobs, backends.batch_keys(jobs), strict=True):
        groups.setdefault(key or job.pk, (key is not None, []))[1].append(job)
    return list(groups.values())
