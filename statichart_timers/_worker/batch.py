"""Delivering timers that share one transaction.

Each call of a handler has a savepoint, so a failure rolls back its own writes and no others.
"""

import time
from collections.abc import Hashable

from .._conf import config
from .._store.base import Store, Sweep
from ..models import TimerJob
from . import backends, results
from .deliver import Attempt, Deliverer
from .other_databases import other_connection_has_failed

# After this many seconds no further handler starts, since the batch holds its members' rows.
LONGEST = 0.05
# PostgreSQL slows down for everyone once a transaction has over 64 subtransactions. Each call is
# one, and its handler often opens another.
MOST_CALLS = 30


def batch_sizes() -> dict[str, int]:
    """`BATCH`, for each delivery that has one."""
    return {alias: each.batch for alias, each in config().deliveries.items() if each.batch > 1}


def deliver_batch(deliverer: Deliverer, jobs: list[TimerJob], sweep: Sweep) -> list[Attempt]:
    """Deliver as many as fit in one short transaction, and hand the rest back."""
    store, began = deliverer.store, time.monotonic()
    groups = _groups(jobs)
    attempts: list[Attempt] = []
    calls = 0
    for has_batch_handler, group in groups:
        if calls == MOST_CALLS or deliverer.limit.rang or (calls and _is_over(began, store)):
            attempts += [Attempt(job, results.HANDED_BACK) for job in group]
            continue
        calls += 1
        # An earlier member may have cancelled this one since it was claimed.
        group[0].superseded = store.start_next_delivery(results.claim_of(group[0]))
        done = deliverer.together(group) if has_batch_handler else [deliverer.one(group[0])]
        attempts += done
        if not any(attempt.keeps_writes for attempt in done):
            store.undo_delivery()
    _adjust_size(sweep, jobs[0].delivery, attempts, calls, time.monotonic() - began)
    return attempts


def _is_over(began: float, store: Store) -> bool:
    """A broken connection to another database would cost each further member an attempt."""
    return time.monotonic() - began > LONGEST or other_connection_has_failed(store.connection.alias)


def _groups(jobs: list[TimerJob]) -> list[tuple[bool, list[TimerJob]]]:
    """The timers for each call, in due order, and whether that call is of a batch handler."""
    groups: dict[Hashable, tuple[bool, list[TimerJob]]] = {}
    for job, key in zip(jobs, backends.batch_keys(jobs), strict=True):
        groups.setdefault(key or job.pk, (key is not None, []))[1].append(job)
    return list(groups.values())


def _adjust_size(
    sweep: Sweep, alias: str, attempts: list[Attempt], calls: int, seconds: float
) -> None:
    """Handing timers back is wasted work, so next time claim about as many as will fit."""
    started = sum(attempt.result is not results.HANDED_BACK for attempt in attempts)
    calls_that_fit = min(MOST_CALLS, max(1.0, calls * LONGEST / max(seconds, 1e-6)))
    fit = int(calls_that_fit * started / calls)
    sweep.batch_sizes[alias] = min(config().deliveries[alias].batch, max(2, fit))
