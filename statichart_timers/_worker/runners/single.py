"""Running a delivery in the timer's transaction, and turning whatever it does into a result."""

import time
from collections import deque
from collections.abc import Callable
from contextvars import copy_context
from dataclasses import dataclass, field
from functools import partial

from ..._core.delivery import PutBack, keeps_writes
from ..._core.log import logger
from ..._core.states import COMMITTED, READY
from ..._kinds import kind_of
from ..._store.base import AttemptResult, Store
from ..._store.transaction import AttemptTransaction, Callback, is_lock_conflict
from ...models import TimerJob, _tenancy
from .. import backends, follow_ups, rates, reporting, results
from ..seats import Seat
from ..time_limit import TimeLimit


@dataclass(slots=True)
class Attempt:
    job: TimerJob
    result: AttemptResult
    keeps_writes: bool = False
    error: BaseException | None = None
    #: What runs after the commit, such as the delivery's `on_commit` callbacks.
    callbacks: list[Callback] = field(default_factory=list)
    met_lock: bool = False  # its batch had to give way
    never_started: bool = False  # so it does not count towards a `RATE`
    # These two are for a long function, whose end may take several tries to record.
    is_recorded: bool = False
    was_dropped: bool = False
    ended_at: float = field(default_factory=time.monotonic)

    @property
    def is_quiet(self) -> bool:
        """Whether no code has to run after its commit.

        Such code could stall or kill the worker, so the next timer must not be claimed before it.
        """
        is_done = self.result.state in COMMITTED and not kind_of(self.job).reports
        return is_done and not self.callbacks and not reporting.has_receivers(self.result)

    @property
    def was_handed_back(self) -> bool:
        """Whether it ended without a result, to be claimed again."""
        result = self.result
        return result.refund and result.state in READY and result.delay_ms is None


@dataclass
class Deliverer:
    """Runs deliveries inside the transaction of one `fire`."""

    store: Store
    transaction: AttemptTransaction
    limit: TimeLimit
    seat: Seat

    def one(self, job: TimerJob) -> Attempt:
        """Deliver a timer through its backend's `deliver`. This never raises."""
        if job.superseded:
            return Attempt(job, results.CANCELLED)
        if (runner := backends.runner(job)) != job.runner:
            return Attempt(job, results.RUN_ALONE._replace(runner=runner), never_started=True)
        [attempt] = self._run([job], lambda: [backends.deliver(job)])
        return attempt

    def together(self, jobs: list[TimerJob]) -> list[Attempt]:
        """Deliver timers to their batch handler, in one call. This never raises either."""
        return self._run(jobs, lambda: backends.deliver_together(jobs))

    def _run(self, jobs: list[TimerJob], deliver: Callable[[], list[object]]) -> list[Attempt]:
        if not self.seat.start(jobs[0].event) or rates.is_too_late(jobs[0], "claimed"):
            result = results.HANDED_BACK if jobs[0].in_batch else results.RUN_ALONE
            return [Attempt(job, result, never_started=True) for job in jobs]
        # So that a language or a time zone that it activates does not reach the next delivery.
        context = copy_context()
        try:
            with self.transaction.kept_open(), self.limit.of(jobs[0].timeout):
                # First, so that a rule that cannot be read fails the attempt before any effect.
                successors = [follow_ups.successor(job) for job in jobs]
                answers = context.run(deliver)
            attempts = [
                Attempt(
                    job,
                    results.answered(job, answer, successor),
                    keeps_writes(answer),
                    never_started=isinstance(answer, PutBack),
                )
                for job, answer, successor in zip(jobs, answers, successors, strict=True)
            ]
            if any(attempt.keeps_writes for attempt in attempts):
                self.transaction.require_unbroken()
        except BaseException as error:
            attempts = _after_error(jobs, error)
        callbacks = self.transaction.end_delivery()
        for attempt in attempts:
            if attempt.keeps_writes:
                attempt.callbacks = [partial(context.run, each) for each in callbacks]
                break
        return attempts


def _after_error(jobs: list[TimerJob], error: BaseException) -> list[Attempt]:
    """Only a timer that is certainly to blame spends an attempt."""
    job, met_lock = jobs[0], is_lock_conflict(error)
    if len(jobs) == 1 and not (job.in_batch and met_lock):
        return [Attempt(job, results.raised(job, error), error=error)]
    logger.warning(
        "A batch failed with %s. Each of these %d timers runs again alone, starting with %s.",
        *(type(error).__name__, len(jobs), job),
    )
    return [Attempt(job, results.RUN_ALONE, met_lock=met_lock) for job in jobs]


def after_commit(attempt: Attempt, transaction: AttemptTransaction, limit: TimeLimit) -> None:
    """Run the `on_commit` callbacks here, since Django drops those after one that raises."""
    if attempt.is_quiet:
        return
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
