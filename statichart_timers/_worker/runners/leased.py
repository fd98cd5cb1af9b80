"""Running long functions under a lease, beside the worker that claims them.

The worker's thread claims. A `def` then runs on one of a few threads, and an `async def` on an
event loop. One more thread records their ends, and another renews their leases.
"""

import asyncio
import os
import secrets
import threading
import time
from collections import Counter, deque
from collections.abc import Callable
from contextvars import Context

from django.db import connections
from django.db.backends.signals import connection_created

from ..._core.errors import DeliveryTimeout
from ..._core.log import logger
from ..._core.states import ON_EVENT_LOOP, ON_THREAD
from ..._store import store_for
from ..._store.base import Store, Sweep
from ..._store.transaction import AttemptTransaction
from ...models import TimerJob
from .. import rates, results
from ..outage import Outage
from ..repeats import RepeatedErrors
from ..time_limit import TimeLimit, exit_process_at, timeout_error
from . import long
from .long import Running
from .single import Attempt, after_commit
from .threads import EventLoop, Threads

THREADS = 8
MOST_COROUTINES = 200
ORM_THREADS = 4  # which all the `async def` functions of a process share
RENEW_EVERY = 1.0
_QUICK = 0.025  # seconds from a claim, for which a result may wait for the others of that claim

# A function that is so long past its timeout is in a call that cannot be interrupted. Its process
# has to exit, after a while for the others to finish.
_STUCK_AFTER = 2.0
_OTHERS_MAY_FINISH_FOR = 3.0
_EXIT_AFTER = 15.0  # past its timeout, if that call keeps the GIL, so that no Python runs at all
_KEEP_RECORDING_FOR = 30.0  # through an outage, once the process is to end

connection_created.connect(long.on_connection_created)


def lease(store: Store, sweep: Sweep, most: int, owner: str) -> list[TimerJob]:
    sweep.batch_size, began = most, time.monotonic()
    rows = store.lease(sweep, owner)
    sweep.ran_dry = len(rows) < most
    jobs = [TimerJob.objects._from_row(row, store.connection.alias) for row in rows]
    rates.note_claims(jobs, began)
    return sorted(jobs, key=lambda job: (job.run_at, job.pk))


def run_here(store: Store, sweep: Sweep) -> list[Attempt]:
    """Claim one and run it on this thread, since no other would see a test's transaction."""
    attempts = []
    for job in lease(store, sweep, 1, "test"):
        transaction = AttemptTransaction(store.connection)
        attempt = long.refusal(job) or long.call(Running.of(job, lambda: False), timeouts=False)
        attempt.callbacks = transaction.take_callbacks()
        long.record(store, [attempt])
        after_commit(attempt, transaction, TimeLimit(enabled=False))
        attempts.append(attempt)
    return attempts


class LongFunctions:
    """Those of one worker. `on_change` is called, from another thread, when some have ended."""

    def __init__(
        self,
        database: str,
        threads: int,
        must_stop: Callable[[], bool],
        on_change: Callable[[], object],
    ) -> None:
        self._database, self._must_stop, self._on_change = database, must_stop, on_change
        self._owner = f"timers {secrets.token_hex(8)}"
        self._may_exit = threading.current_thread() is threading.main_thread()
        self._sizes = {ON_THREAD: threads, ON_EVENT_LOOP: MOST_COROUTINES}
        self._running: dict[str, set[Running]] = {runner: set() for runner in self._sizes}
        self._threads = Threads(threads, "timer function")
        self._orm_threads = Threads(
            ORM_THREADS, "timer ORM", lambda: bool(self._running[ON_EVENT_LOOP])
        )
        self._event_loop = EventLoop()
        self._tasks: set[asyncio.Task[None]] = set()
        self._recorder, self._renewer = Threads(1, "timer results"), Threads(1, "timer leases")
        self._ended: deque[tuple[Running, Attempt]] = deque()
        self._is_renewing = threading.Lock()
        self._all_have_ended = threading.Event()
        self._errors, self._outage = RepeatedErrors(), Outage("record long functions")
        self._stuck_since: float | None = None
        self._give_up_at = float("inf")
        #: How many attempts ended in each state, until the worker takes these.
        self.tally: deque[Counter[str]] = deque()

    @property
    def are_running(self) -> bool:
        return any(self._running.values())

    @property
    def one_is_stuck(self) -> bool:
        return self._stuck_since is not None

    def room(self, runner: str) -> int:
        # A runner of a later release is claimed like a thread, and so is corrected or reported.
        runner = runner if runner in self._sizes else ON_THREAD
        return self._sizes[runner] - len(self._running[runner])

    def start(self, store: Store, sweep: Sweep, most: int = MOST_COROUTINES) -> int:
        """Claim as many as there is room for, and return how many."""
        runner = ON_EVENT_LOOP if sweep.lane.runner == ON_EVENT_LOOP else ON_THREAD
        claimed = lease(store, sweep, min(self.room(runner), most), self._owner)
        started = [Running.of(job, self._must_stop) for job in claimed]
        if not started:
            return 0
        self._running[runner].update(started)
        self._guard_against_a_kept_gil()
        if self._is_renewing.acquire(blocking=False):
            self._renewer.submit(self._keep_renewing)
        if runner == ON_EVENT_LOOP:
            self._event_loop.loop.call_soon_threadsafe(
                self._create_tasks, started, context=Context()
            )
        else:
            for running in started:
                self._threads.submit(self._call, running)
        return len(started)

    def finish(self, meanwhile: Callable[[], object]) -> None:
        """Wait for all to end, and stop the threads. If one is stuck, this process exits."""
        while self.are_running:
            time.sleep(0.02)
            meanwhile()
            if self._must_stop():
                self._give_up_at = min(self._give_up_at, time.monotonic() + _KEEP_RECORDING_FOR)
            if self._stuck_since and time.monotonic() > self._stuck_since + _OTHERS_MAY_FINISH_FOR:
                self._abandon()
        self._all_have_ended.set()
        for each in (
            self._threads,
            self._event_loop,
            self._orm_threads,
            self._recorder,
            self._renewer,
        ):
            each.shutdown()
        self._all_have_ended.clear()
        self._errors.log_counts()

    # On the functions' threads, and on the event loop.

    def _call(self, running: Running) -> None:
        long.name_connection(self._database, self._owner)
        self._end(running, long.refusal(running.job) or long.call(running, timeouts=True))

    def _create_tasks(self, started: list[Running]) -> None:
        for running in started:
            self._tasks.add(task := asyncio.create_task(self._acall(running)))
            task.add_done_callback(self._tasks.discard)

    async def _acall(self, running: Running) -> None:
        refusal = long.refusal(running.job)
        self._end(running, refusal or await long.acall(running, self._orm_threads, self._owner))

    def _end(self, running: Running, attempt: Attempt) -> None:
        running.has_ended = True
        self._ended.append((running, attempt))
        self._recorder.submit(self._record)

    # On the recorder's thread.

    def _record(self) -> None:
        """A result waits for the database, so that an outage does not repeat its function."""
        if not self._ended:
            return  # an earlier call has taken them along
        self._wait_for_quick_ones(beside=self._ended[0][0])
        ended = [self._ended.popleft() for _ in range(len(self._ended))]
        long.name_connection(self._database, self._owner)
        with self._errors.counting():
            with self._outage.survived():
                long.record(store_for(self._database), [attempt for _, attempt in ended])
            recorded = [attempt for _, attempt in ended if attempt.is_recorded]
            if loud := [each for each in recorded if not each.is_quiet]:
                transaction = AttemptTransaction(connections[self._database])
                with TimeLimit(enabled=True) as limit:
                    for attempt in loud:
                        after_commit(attempt, transaction, limit)
        self.tally.append(Counter(a.result.state for a in recorded if not a.was_handed_back))
        for running, attempt in ended:
            if attempt.is_recorded or attempt.was_dropped or time.monotonic() > self._give_up_at:
                running.job._long_attempt = None
                for each in self._running.values():
                    each.discard(running)
            else:
                self._ended.append((running, attempt))
        self._on_change()
        if len(recorded) < len(ended):
            time.sleep(0.25)
            self._recorder.submit(self._record)

    def _wait_for_quick_ones(self, beside: Running) -> None:
        """If those of one claim end together, their record and the next claim are shared too."""
        while time.monotonic() < beside.began + _QUICK and any(
            not each.has_ended and each.job.claim == beside.job.claim
            for each in self._all_running()
        ):
            time.sleep(_QUICK / 10)

    # On the renewer's thread.

    def _keep_renewing(self) -> None:
        outage = Outage("renew the leases of long functions")
        with outage.survived():  # before the functions have taken the server's last connection
            connections[self._database].ensure_connection()
        while True:
            self._all_have_ended.wait(RENEW_EVERY)
            all_running = self._all_running()
            self._look_for_stuck(all_running)
            with outage.survived():
                self._renew(all_running)
            if not all_running:
                self._is_renewing.release()
                # `start` may have found the lock taken just now.
                if not (self.are_running and self._is_renewing.acquire(blocking=False)):
                    return

    def _renew(self, all_running: list[Running]) -> None:
        claims = [results.claim_of(each.job) for each in all_running]
        reasons = store_for(self._database).renew(self._owner, claims)
        for running in all_running:
            # A `def` finds out at its next checkpoint.
            reason = running.task and reasons.get(running.job.pk)
            if reason and (reason == "lost" or running.attempt.is_cancelled()):
                self._event_loop.loop.call_soon_threadsafe(running.cancel_task, reason)

    def _look_for_stuck(self, all_running: list[Running]) -> None:
        if self._may_exit and not self._stuck_since and any(map(_is_stuck, all_running)):
            self._stuck_since = time.monotonic()
            self._on_change()
        self._guard_against_a_kept_gil()

    def _guard_against_a_kept_gil(self) -> None:
        deadlines = (each.deadline for each in self._all_running() if not each.has_ended)
        first = max(min(deadlines, default=float("inf")), time.monotonic())
        if self._may_exit:
            exit_process_at(self, None if first == float("inf") else first + _EXIT_AFTER)

    def _all_running(self) -> list[Running]:
        return [running for each in self._running.values() for running in list(each)]

    def _abandon(self) -> None:
        """Only the stuck functions spend an attempt. No thread can be ended, so the process is."""
        unfinished = [each for each in self._all_running() if not each.has_ended]
        if not any(map(_is_stuck, unfinished)):
            self._stuck_since = None  # it has come back after all
            return
        attempts = []
        for running in unfinished:
            if error := self._blame(running, unfinished):
                attempt = Attempt(running.job, results.raised(running.job, error), error=error)
            else:
                attempt = Attempt(running.job, results.RUN_ALONE)
            # So that no other process starts it before this one has gone.
            attempt.result = attempt.result._replace(wait_ms=1000)
            attempts.append(attempt)
        self._ended.extend(zip(unfinished, attempts, strict=True))
        logger.error("A long function cannot be interrupted at its timeout, so its process exits.")
        try:
            self._recorder.submit(self._record).result(_KEEP_RECORDING_FOR)
        finally:
            os._exit(1)

    def _blame(self, running: Running, unfinished: list[Running]) -> BaseException | None:
        """An `async def` that blocks the event loop makes every other one look stuck."""
        is_late = running.deadline + _STUCK_AFTER <= (self._stuck_since or 0)
        if running.task and (blocker := asyncio.current_task(running.task.get_loop())):
            holds_up_one = any(each.task and _is_stuck(each) for each in unfinished)
            if blocker is running.task and holds_up_one and not is_late:
                return DeliveryTimeout("It blocked the event loop past another function's timeout.")
            if blocker is not running.task and any(each.task is blocker for each in unfinished):
                return None
        return timeout_error(running.job.timeout or 0) if is_late else None


def _is_stuck(running: Running) -> bool:
    return not running.has_ended and time.monotonic() > running.deadline + _STUCK_AFTER
