"""One attempt of a long function: calling it outside any transaction, and recording its end."""

import asyncio
import math
import time
from collections.abc import Callable
from concurrent.futures import Executor, Future
from contextlib import suppress
from contextvars import copy_context
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from asgiref.sync import SyncToAsync, ThreadSensitiveContext
from django.db import InterfaceError, OperationalError, connections

from ..._core.delivery import PutBack
from ..._core.errors import DeliveryTimeout, TimerCancelled
from ..._store import store_for
from ..._store.base import AttemptResult, ClaimLost, Store
from ..._store.transaction import AttemptTransaction, is_lock_conflict
from ...models import TimerJob, _tenancy
from ...models._long_functions import LongAttempt
from .. import backends, follow_ups, rates, reporting, results
from ..time_limit import TimeLimit, timeout_error
from .single import Attempt

_CANCELLED = AttemptResult("cancelled")


@dataclass(eq=False)
class Running:
    job: TimerJob
    attempt: LongAttempt
    began: float = field(default_factory=time.monotonic)
    task: asyncio.Task[Any] | None = None  # while it is an `async def` that can be cancelled
    has_ended: bool = False  # and is waiting to be recorded

    @classmethod
    def of(cls, job: TimerJob, must_stop: Callable[[], bool]) -> "Running":
        job._long_attempt = LongAttempt(job, must_stop)
        return cls(job, job._long_attempt)

    @property
    def deadline(self) -> float:
        return self.began + (self.job.timeout or math.inf)

    def cancel_task(self, reason: str) -> None:
        """Call it on the event loop, so that a function which has just returned is left alone."""
        if self.task and not self.attempt.ended_by:
            self.attempt.ended_by = reason
            self.task.cancel()


def refusal(job: TimerJob) -> Attempt | None:
    """The end of an attempt that is not to start."""
    if job.superseded:
        return Attempt(job, results.CANCELLED)
    if (runner := backends.runner(job)) != job.runner:
        return Attempt(job, results.RUN_ALONE._replace(runner=runner), never_started=True)
    if rates.is_too_late(job, "claimed"):
        return Attempt(job, results.RUN_ALONE, never_started=True)
    return None


def call(running: Running, *, timeouts: bool) -> Attempt:
    """Call a `def` on this thread. This never raises."""
    job, limit = running.job, TimeLimit(enabled=timeouts)
    try:
        with limit, limit.of(job.timeout):
            successor = follow_ups.successor(job)
            return_value = copy_context().run(backends.deliver, job)  # as in `Deliverer`
        return _ended(running, results.answered(job, return_value, successor), return_value)
    except BaseException as error:
        return _raised(running, error)
    finally:
        if limit.rang:
            connections.close_all()  # it may have interrupted a driver anywhere


async def acall(running: Running, orm_threads: Executor, owner: str) -> Attempt:
    """Await an `async def`. This never raises either."""
    job, orm = running.job, _OrmCalls(running, orm_threads, owner)
    running.task = asyncio.current_task()
    # `sync_to_async` would otherwise use one thread for all tenants, or a connection for each task.
    SyncToAsync.thread_sensitive_context.set(context := ThreadSensitiveContext())
    SyncToAsync.context_to_thread_executor[context] = orm
    limit = asyncio.timeout(job.timeout)
    try:
        try:
            async with limit:
                successor = follow_ups.successor(job)
                return_value = await backends.adeliver(job)
        except TimeoutError as error:
            if not limit.expired():
                raise
            raise timeout_error(job.timeout or 0) from error.__cause__  # which shows where it was
        if limit.expired():  # it swallowed the cancel
            raise timeout_error(job.timeout or 0)
        attempt = _ended(running, results.answered(job, return_value, successor), return_value)
    except BaseException as error:
        attempt = _raised(running, error)
    running.task = None
    await orm.finish()
    return attempt


class _OrmCalls(Executor):
    """Runs one async function's `sync_to_async` calls on the shared threads, in its tenant."""

    def __init__(self, running: Running, threads: Executor, owner: str) -> None:
        self._running, self._threads, self._owner = running, threads, owner
        self._unfinished: set[Future[Any]] = set()

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future = self._threads.submit(self._call, partial(function, *args, **kwargs))
        self._unfinished.add(future)
        future.add_done_callback(self._unfinished.discard)
        return future

    async def finish(self) -> None:
        """A cancel ends the wait for a call, and not the call. The attempt lasts until that has."""
        while self._unfinished:
            await asyncio.sleep(0.01)

    def _call(self, function: Callable[[], object]) -> object:
        job, limit = self._running.job, TimeLimit(enabled=True)
        database, left = job._state.db or "", self._running.deadline - time.monotonic()
        try:
            # A little after the task's own timeout, and with time for what it does in `finally`.
            with limit, limit.of(job.timeout and max(left, 0) + 0.5):
                name_connection(database, self._owner)
                with _tenancy.current.entered(job.scope, database):
                    return function()
        except DeliveryTimeout as error:  # as a `SystemExit`, it would stop the event loop
            raise TimeoutError(str(error)) from error
        finally:
            if limit.rang:
                connections.close_all()


def name_connection(database: str, owner: str) -> None:
    """Have this thread's connection named as the owner's, whenever it is opened."""
    vars(connections[database])["timers_owner"] = owner


def on_connection_created(connection: Any, **_: object) -> None:
    if owner := vars(connection).get("timers_owner"):
        store_for(connection.alias).name_connection(owner)


def _ended(running: Running, result: AttemptResult, answer: object) -> Attempt:
    if running.attempt.ended_by:  # it swallowed what `save_checkpoint` raised, or a cancel
        return _interrupted(running)
    return Attempt(
        running.job, result, keeps_writes=True, never_started=isinstance(answer, PutBack)
    )


def _raised(running: Running, error: BaseException) -> Attempt:
    if running.attempt.ended_by:
        return _interrupted(running)
    if isinstance(error, TimerCancelled):
        return Attempt(running.job, _CANCELLED)
    return Attempt(running.job, results.raised(running.job, error), error=error)


def _interrupted(running: Running) -> Attempt:
    is_cancelled = running.attempt.ended_by == "cancelled"
    return Attempt(running.job, _CANCELLED if is_cancelled else results.RUN_ALONE)


def record(store: Store, attempts: list[Attempt]) -> None:
    """Record these in one transaction or, if that is refused, each in its own.

    It raises if the database is out of reach. One whose timer is locked is left for a later call.
    """
    as_claimed = [dict(vars(each.job)) for each in attempts]
    try:
        _record_together(store, attempts)
    except Exception as error:
        for attempt, columns in zip(attempts, as_claimed, strict=True):
            vars(attempt.job).update(columns)
        is_outage = isinstance(error, InterfaceError | OperationalError)
        if len(attempts) > 1 and (not is_outage or _is_connected(store)):
            for attempt in attempts:
                with suppress(InterfaceError, OperationalError):  # it is left for a later call
                    record(store, [attempt])
        elif is_lock_conflict(error):
            return
        elif is_outage:
            raise
        elif isinstance(error, ClaimLost) or not attempts[0].keeps_writes:
            _give_up(attempts[0], error)
        else:  # its own writes were refused
            attempt, job = attempts[0], attempts[0].job
            attempt.result, attempt.error = results.raised(job, error), error
            attempt.keeps_writes = False
            record(store, attempts)


def _is_connected(store: Store) -> bool:
    return store.connection.connection is not None and store.connection.is_usable()


def _record_together(store: Store, attempts: list[Attempt]) -> None:
    with AttemptTransaction(store.connection) as transaction:
        own_callbacks = []
        for attempt in attempts:
            job, long_attempt = attempt.job, attempt.job._long_attempt
            if attempt.keeps_writes and long_attempt and long_attempt.before_record:
                with _tenancy.current.entered(job.scope, store.connection.alias):
                    long_attempt.before_record()
            if attempt.never_started:
                rates.give_back([job])
            own_callbacks.append(transaction.take_callbacks())
        recorded = results.record(
            store, [(each.job, each.result) for each in attempts], gives_way=True
        )
    for attempt, own, callbacks in zip(attempts, own_callbacks, recorded, strict=True):
        attempt.callbacks += own + callbacks
        attempt.is_recorded = True


def _give_up(attempt: Attempt, error: Exception) -> None:
    job = attempt.job
    message = "Attempt %d at %s was taken over, or could not be recorded. It counts for nothing."
    reporting.report_error(job, attempt.error or error, message, job.attempts, job)
    attempt.result, attempt.was_dropped = results.RUN_ALONE, True
