"""The life of a timer: claim, deliver, record."""

import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from django.db import Error as DatabaseError

from .._core.states import COMMITTED
from .._store.base import AttemptResult, ClaimLost, Row, Store, Sweep
from ..models import TimerJob, _tenancy
from . import backends, follow_ups, reporting, results
from .time_limit import TimeLimit
from .transaction import AttemptTransaction, Callback


@dataclass
class Attempt:
    job: TimerJob
    result: AttemptResult
    error: BaseException | None = None
    callbacks: list[Callback] = field(default_factory=list)  # the delivery's `on_commit`
    ended_at: float = field(default_factory=time.monotonic)

    @property
    def commits(self) -> bool:
        return self.result.state in COMMITTED

    @property
    def is_quiet(self) -> bool:
        """Whether no code has to run after its commit.

        Such code could stall or kill the worker, so the next timer must not be claimed before it.
        """
        return self.commits and not self.callbacks and not reporting.has_receivers(self.result)


def fire(store: Store, sweep: Sweep, should_continue: Callable[[], bool]) -> list[Attempt]:
    """Fire the sweep's next timer, and more for as long as `should_continue` says so.

    It also returns after an attempt that is not quiet, or when the sweep has run dry.
    """
    attempts: list[Attempt] = []
    job = None
    transaction = AttemptTransaction(store.connection)
    with TimeLimit(enabled=sweep.grace is not None) as limit:
        try:
            with transaction:
                job = _job(store, store.claim(sweep))
                while job:
                    attempt = _deliver(job, transaction, limit)
                    attempts.append(attempt)
                    if not (attempt.is_quiet and should_continue()):
                        _record(store, attempt)
                        break
                    claim = results.claim_of(job)
                    job = _job(store, store.record_and_claim_next(claim, attempt.result, sweep))
        except Exception as error:
            if job is None:  # no timer is in hand
                raise
            if not _record_refused_commit(store, attempts[-1], error):
                return attempts
        if job:
            _after_commit(attempts[-1], transaction, limit)
        if limit.rang and not store.in_outer_transaction:
            store.connection.close()  # the alarm may have interrupted the driver anywhere
    return attempts


def _job(store: Store, row: Row | None) -> TimerJob | None:
    return None if row is None else TimerJob.objects._from_row(row, store.connection.alias)


def _deliver(job: TimerJob, transaction: AttemptTransaction, limit: TimeLimit) -> Attempt:
    """Run the backend, and turn whatever it does into a result. This never raises."""
    if job.superseded:
        return Attempt(job, results.CANCELLED)
    try:
        with limit.of(job.timeout):
            # First, so that a rule that cannot be read fails the attempt before it has any effect.
            successor = follow_ups.successor(job)
            answer = backends.deliver(job)
        attempt = Attempt(job, results.answered(answer, successor))
        if attempt.commits:
            transaction.require_unbroken()
    except BaseException as error:
        attempt = Attempt(job, results.raised(job, error), error)
    callbacks = transaction.end_delivery()
    attempt.callbacks = callbacks if attempt.commits else []
    return attempt


def _record(store: Store, attempt: Attempt) -> None:
    if attempt.commits:
        store.keep()
    else:
        store.undo()
    attempt.callbacks += results.record(store, attempt.job, attempt.result)


def _record_refused_commit(store: Store, attempt: Attempt, error: Exception) -> bool:
    """The commit was refused or the connection is gone, so the attempt has failed after all.

    Record that in a new transaction, and return whether that worked. If the timer has moved on,
    the claim no longer matches and nothing is written.
    """
    job = attempt.job
    attempt.error = attempt.error or error
    attempt.result = results.raised(job, attempt.error)
    if not store.in_outer_transaction:
        store.connection.close()
    with suppress(DatabaseError, ClaimLost):
        attempt.callbacks = results.record(store, job, attempt.result)
        return True
    reporting.report_error(
        job,
        attempt.error,
        "Attempt %d at %s lost its claim or its connection. If it did not commit, the timer is "
        "rescued.",
        *(job.attempts, job),
    )
    return False


def _after_commit(attempt: Attempt, transaction: AttemptTransaction, limit: TimeLimit) -> None:
    """Run the `on_commit` callbacks here, since Django drops those after one that raises."""
    job = attempt.job
    waiting = deque[Callback]([*attempt.callbacks, partial(reporting.report, job, attempt.error)])
    while waiting:
        callback = waiting.popleft()
        try:
            with limit.of(job.timeout), _tenancy.current.entered(job.scope, job._state.db or ""):
                callback()
        except BaseException as error:
            reporting.report_error(job, error, "A callback failed after %s was %s.", job, job.state)
        # Inside a test's transaction, a callback's own callbacks would wait for ever.
        waiting += transaction.take_callbacks()
