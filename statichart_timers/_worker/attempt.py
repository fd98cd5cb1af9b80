"""The life of a timer: claim, deliver, record."""

import time
from collections.abc import Callable
from functools import partial

from django.db import Error as DatabaseError
from django.db.transaction import atomic

from .._core.log import logger
from .._store.base import ClaimLost, Row, Store, Sweep
from .._store.transaction import AttemptTransaction
from ..models import TimerJob, _tenancy
from . import rates, reporting, results
from .runners import Attempt, BatchSizes, Deliverer, after_commit, run
from .seats import Seat
from .time_limit import TimeLimit


def fire(
    store: Store, sweep: Sweep, seat: Seat, sizes: BatchSizes, should_continue: Callable[[], bool]
) -> list[Attempt]:
    """Fire the sweep's next timer or batch, and more for as long as `should_continue` says so.

    It also returns after a batch, after an attempt that is not quiet, or when the sweep runs dry.
    """
    committed: list[Attempt] = []
    in_hand: list[Attempt] = []
    jobs: list[TimerJob] = []
    sizes.apply_to(sweep)
    transaction = AttemptTransaction(store.connection)
    # A timeout can strike just as a delivery leaves its tenant's schema. This leaves it for sure.
    shared_schema = _tenancy.current.entered("", store.connection.alias)
    with shared_schema, TimeLimit(enabled=sweep.grace is not None) as limit:
        deliverer = Deliverer(store, transaction, limit, seat)
        try:
            with transaction:
                jobs = _claimed(store, partial(store.claim, sweep))
                while jobs:
                    in_hand = run(deliverer, jobs, sizes)
                    seat.start_recording()
                    if len(jobs) > 1 or not (in_hand[0].is_quiet and should_continue()):
                        _record(store, in_hand)
                        break
                    claim, result = results.claim_of(jobs[0]), in_hand[0].result
                    jobs = _claimed(
                        store, partial(store.record_and_claim_next, claim, result, sweep)
                    )
                    committed.append(in_hand.pop())
            recorded = in_hand
        except Exception as error:
            # Inside a test's transaction the claim was undone too, so a batch would only repeat.
            if not jobs or (len(jobs) > 1 and store.in_outer_transaction):
                raise
            in_hand = _after_refused_commit(jobs, in_hand, error)
            recorded = _record_afresh(store, in_hand)
        for attempt in recorded:
            if attempt.callbacks:
                seat.start(attempt.job.event)  # they may be as slow as a delivery
            after_commit(attempt, transaction, limit)
        if limit.rang and not store.in_outer_transaction:
            store.connection.close()  # the timeout may have interrupted the driver anywhere
    return committed + in_hand


def _claimed(store: Store, claim: Callable[[], list[Row]]) -> list[TimerJob]:
    began = time.monotonic()
    jobs = [TimerJob.objects._from_row(row, store.connection.alias) for row in claim()]
    rates.note_claims(jobs, began)
    return jobs


def _record(store: Store, attempts: list[Attempt]) -> None:
    if len(attempts) == 1 and not attempts[0].keeps_writes:  # a batch undoes as it goes
        store.undo_delivery()
    store.end_deliveries()
    rates.give_back([each.job for each in attempts if each.never_started])
    endings = [(each.job, each.result) for each in attempts]
    recorded = results.record(store, endings, gives_way=len(attempts) > 1)
    for attempt, callbacks in zip(attempts, recorded, strict=True):
        attempt.callbacks += callbacks


def _after_refused_commit(
    jobs: list[TimerJob], attempts: list[Attempt], error: Exception
) -> list[Attempt]:
    """The commit was refused or the connection is gone, so no delivery has counted."""
    errors = {attempt.job.pk: attempt.error for attempt in attempts if attempt.error}
    if len(jobs) == 1:
        errors.setdefault(jobs[0].pk, error)
    else:  # nothing says which member is to blame
        logger.warning(
            "A batch of %d timers could not commit (%s). Each runs again alone.",
            *(len(jobs), type(error).__name__),
        )
    return [
        Attempt(job, results.raised(job, errors[job.pk]), error=errors[job.pk])
        if job.pk in errors
        else Attempt(job, results.RUN_ALONE)
        for job in jobs
    ]


def _record_afresh(store: Store, attempts: list[Attempt]) -> list[Attempt]:
    """Record each in a new transaction, and return those for which that worked.

    If a timer has moved on, its claim no longer matches and nothing is written.
    """
    if not store.in_outer_transaction:
        store.connection.close()
    recorded = []
    for attempt in attempts:
        try:
            with atomic(store.connection.alias):
                [attempt.callbacks] = results.record(store, [(attempt.job, attempt.result)])
            recorded.append(attempt)
        except (DatabaseError, ClaimLost) as error:
            reporting.report_error(
                attempt.job,
                attempt.error or error,
                "Attempt %d at %s was taken over or lost its connection. If it did not commit, the "
                "timer is rescued.",
                *(attempt.job.attempts, attempt.job),
            )
            if isinstance(error, DatabaseError):
                break  # the rest of a batch is rescued with it
    return recorded
