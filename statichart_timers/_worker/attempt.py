"""The life of a timer: claim, deliver, record."""

from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from django.db import Error as DatabaseError
from django.db import transaction
from django.db.backends.base.base import BaseDatabaseWrapper

from .._conf import config
from .._core.log import logger
from .._store.base import AttemptResult, ClaimLost, Row, Store, Sweep
from ..models import TimerJob
from . import reporting, results
from .current import delivering
from .time_limit import TimeLimit

Callback = Callable[[], object]


@dataclass
class Attempt:
    job: TimerJob
    result: AttemptResult
    error: BaseException | None = None
    callbacks: list[Callback] = field(default_factory=list)  # the delivery's `on_commit`

    @property
    def commits(self) -> bool:
        return self.result.state in ("delivered", "discarded")

    @property
    def is_quiet(self) -> bool:
        """Nothing has to run after its commit. Such code could stall or kill the worker, and the
        next timer must not be claimed by then."""
        return self.commits and not self.callbacks and not reporting.has_receivers(self.result)


def fire(store: Store, sweep: Sweep, go_on: Callable[[Attempt], bool]) -> Attempt | None:
    """Fire the sweep's next timer, and more while `go_on` agrees.

    Return the last attempt, or `None` if the sweep ran dry.
    """
    job = attempt = None
    with TimeLimit(enabled=sweep.grace is not None) as limit:
        try:
            with transaction.atomic(store.connection.alias):
                job = _job(store, store.claim(sweep))
                while job:
                    attempt = _deliver(store, job, limit)
                    if not (go_on(attempt) and attempt.is_quiet):
                        _record(store, attempt)
                        break
                    job = _job(
                        store,
                        store.record_and_claim_next(job.pk, job.claim or 0, attempt.result, sweep),
                    )
        except Exception as error:
            if job is None:
                raise
            # The commit was refused, or the connection is gone.
            cause = attempt.error if attempt and attempt.job is job and attempt.error else error
            attempt = Attempt(job, results.raised(job, cause), cause)
            if not _record_afresh(store, attempt):
                return attempt
        if job is None or attempt is None:
            return None
        _after_commit(store.connection, attempt, limit)
        if limit.rang and not store.in_outer_transaction:
            store.connection.close()
    return attempt


def _job(store: Store, row: Row | None) -> TimerJob | None:
    return None if row is None else TimerJob.objects._from_row(row, store.connection.alias)


def _deliver(store: Store, job: TimerJob, limit: TimeLimit) -> Attempt:
    """Run the backend, and turn whatever it does into a result."""
    if job.superseded:
        return Attempt(job, results.CANCELLED)
    connection = store.connection
    depth, savepoints = len(connection.atomic_blocks), len(connection.savepoint_ids)
    earlier_callbacks = len(connection.run_on_commit)
    outside = delivering.set(job)
    try:
        with limit.of(job.timeout):
            answer = config().delivery(job.delivery).backend.deliver(job.scope, job.effect)
        attempt = Attempt(job, results.answered(answer))
        if attempt.commits:
            connection.validate_no_broken_transaction()
    except BaseException as error:
        attempt = Attempt(job, results.raised(job, error), error)
    finally:
        delivering.reset(outside)
    # An alarm can cut short the exit from an `atomic()`.
    del connection.atomic_blocks[depth:], connection.savepoint_ids[savepoints:]
    callbacks = take_callbacks(connection, earlier_callbacks)
    if attempt.commits:
        attempt.callbacks = callbacks
    return attempt


def _record(store: Store, attempt: Attempt) -> None:
    if attempt.commits:
        store.keep()
    else:
        transaction.set_rollback(False, using=store.connection.alias)
        store.undo()
    if not results.record(store, attempt.job, attempt.result):
        raise ClaimLost


def _record_afresh(store: Store, attempt: Attempt) -> bool:
    """Record a failure in a new transaction. The fence stops it if the timer has moved on."""
    if not store.in_outer_transaction:
        store.connection.close()
    with suppress(DatabaseError):
        if results.record(store, attempt.job, attempt.result):
            return True
    logger.error(
        "Attempt %d at %s lost its claim or its connection. If it did not commit, the timer is "
        "rescued.",
        *(attempt.job.attempts, attempt.job),
        exc_info=attempt.error,
    )
    return False


def _after_commit(connection: BaseDatabaseWrapper, attempt: Attempt, limit: TimeLimit) -> None:
    """Run the `on_commit` callbacks here, since Django drops those after one that raises."""
    earlier_callbacks = len(connection.run_on_commit)
    waiting = deque(attempt.callbacks)
    waiting.append(partial(reporting.report, attempt.job, attempt.error))
    while waiting:
        try:
            with limit.of(attempt.job.timeout):
                waiting.popleft()()
        except BaseException:
            logger.exception("A callback failed after %s was %s.", attempt.job, attempt.job.state)
        # Inside a test's transaction, a callback's own callbacks would wait for ever.
        waiting += take_callbacks(connection, earlier_callbacks)


def take_callbacks(connection: BaseDatabaseWrapper, start: int) -> list[Callback]:
    """Take the `on_commit` callbacks from the `start`th on, so that Django does not run them."""
    callbacks = [callback for _, callback, _ in connection.run_on_commit[start:]]
    del connection.run_on_commit[start:]
    return callbacks
