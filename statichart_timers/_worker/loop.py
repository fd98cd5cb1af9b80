"""A worker: it looks for due timers, and fires them lane by lane, in one thread."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from functools import partial

from django.core.exceptions import ImproperlyConfigured
from django.db import connections, reset_queries

from .._conf import config
from .._core.log import logger
from .._core.states import ON_EVENT_LOOP, ON_THREAD
from .._store import store_for
from .._store.base import Lane, Store, Sweep, TimerFilter, Upcoming
from ..models import TimerJob
from .attempt import fire
from .fairness import TURN, ScopeFairness
from .outage import Outage, close_other_connections, other_connection_has_failed
from .repeats import COUNT_FOR, RepeatedErrors
from .runners import THREADS, Attempt, BatchSizes, LongFunctions, run_here
from .seats import SPARE_POLL, Seat
from .time_limit import SERVER_GRACE
from .upkeep import Upkeep

POLL = 0.08  # how soon a newcomer is noticed
SWEEP = 0.5  # shared by the lanes that have timers due. Then the worker looks for newcomers.
_SHORTEST_SWEEP = 0.1
_LEAD = 0.015  # a worker looks this early, and sleeps until the timer is due
_SPELL = 1.0  # of firing, between two looks at everything else, such as memory or progress
_PAUSE_IN_OUTAGE = 0.25
_DISCONNECT_AFTER = 30.0  # of waiting for a turn. A firewall may drop so quiet a connection.
_LONGEST_ROW_WAIT = 60.0  # for locked rows, by a worker that is to exit when it is done
_RECENT = 5.0  # how far back the spare looks, between two looks through a whole backlog


def cluster_filter(queues: Sequence[str] | None) -> TimerFilter:
    """Every timer in `queues`, but only after the grace that its backend asks for."""
    waits = {}
    for alias, delivery in config().deliveries.items():
        with suppress(ImproperlyConfigured):  # each of its timers reports that when it is tried
            if delivery.grace:
                waits[alias] = delivery.grace.total_seconds()
    return TimerFilter(queues=queues, waits={"": 0, **waits} if waits else None)


def _turn(lane: Lane) -> Lane | str:
    return lane.queue if lane.rank else lane


class Worker:
    def __init__(
        self,
        database: str,
        timer_filter: TimerFilter,
        seat: Seat | None = None,
        poll: float = POLL,
        threads: int = THREADS,
    ) -> None:
        self.database = database
        self.timer_filter = timer_filter
        #: How many attempts ended in each state.
        self.tally = Counter[str]()
        self.repeated_errors = RepeatedErrors()
        self._seat = seat or Seat.alone()
        self._poll = poll
        self._was_stopped = self._is_retiring = self._is_idle = False
        self._long = LongFunctions(database, threads, lambda: self.is_stopping, self._seat.wake)
        self._last_turn = self._next_whole_look = self._last_retry_of_a_row = 0.0
        self._last_served: defaultdict[Lane | str, float] = defaultdict(float)
        self._next_spare_lease: defaultdict[Lane, float] = defaultdict(float)
        self._turns: defaultdict[Lane, ScopeFairness] = defaultdict(ScopeFairness)
        self._batch_sizes = BatchSizes()
        # Whoever asks for quiet gets less upkeep too, but still a rescue within seconds.
        self._upkeep = Upkeep(database, every=min(max(1, 3 * poll), 5))
        self._outage = Outage("fire timers")

    @property
    def is_stopping(self) -> bool:
        return self._was_stopped or self._seat.is_stopping

    def stop(self) -> None:
        """Stop after the running delivery. Call it from any thread, or a signal handler."""
        self._was_stopped = True

    @property
    def has_long_functions(self) -> bool:
        return self._long.are_running

    def retire(self) -> None:
        """Claim no more. Unlike `stop`, this does not end long functions at their checkpoints."""
        self._is_retiring = True

    def run_forever(self, after_each_turn: Callable[[], object] = lambda: None) -> None:
        """`after_each_turn` is called about once a second at least, apart from long deliveries."""
        try:
            while self._goes_on:
                self._show_room()
                if self._seat.wait_for_turn(self._poll):
                    self._seat.end_turn(self._take_turn())
                    self._last_turn = time.monotonic()
                elif time.monotonic() > self._last_turn + max(_DISCONNECT_AFTER, 2 * self._poll):
                    connections.close_all()
                self.repeated_errors.log_counts(older_than=COUNT_FOR)
                self._count_long_functions()
                after_each_turn()
        finally:
            self._seat.leave()
            self._long.finish(after_each_turn)
            self._count_long_functions()

    def fire_what_is_due(self, report: Callable[[int], object] = lambda count: None) -> None:
        """What comes due meanwhile is left, so that a busy table cannot keep us here.

        So is what a `RATE` holds.
        """
        due_by, give_up_at = store_for(self.database).now(), time.monotonic() + _LONGEST_ROW_WAIT
        try:
            while self._goes_on:
                began, before = time.monotonic(), self.tally.total()
                had_long_functions = self.has_long_functions
                is_done = self.drain(_SPELL, due_by=due_by) > 0
                waits_for_row = began < min(self._last_retry_of_a_row, give_up_at)
                if is_done and not (had_long_functions or self.has_long_functions or waits_for_row):
                    return
                time.sleep(POLL / 4 if is_done else 0)
                self._count_long_functions()
                report(self.tally.total() - before)
        finally:
            self._long.finish(lambda: None)
            self._count_long_functions()

    def drain(self, seconds: float = math.inf, *, due_by: datetime | None = None) -> float:
        """Fire until nothing is due. Return how soon to look again: 0 if `seconds` ran out."""
        stop_at = time.monotonic() + seconds
        with self.repeated_errors.counting():
            while self._has_time(stop_at):
                self._upkeep.run_if_due()
                timer_filter, heads, began = self._look()
                heads = [head for head in heads if head.seconds > 0 or self._has_room(head.lane)]
                if due_by:
                    heads = [head for head in heads if head.seconds <= 0]
                wait = max(0, min((head.seconds for head in heads), default=math.inf))
                if wait > _LEAD:
                    return self._pause(began, wait)
                time.sleep(wait)
                due = [head for head in heads if head.seconds <= wait]
                # After a wait, another process may have been quicker, so look again.
                if not self._serve_in_turn(timer_filter, due, stop_at, due_by) and not wait:
                    coming = (head.seconds for head in heads if head.seconds > 0)
                    return self._pause(began, min(coming, default=math.inf))
        return 0

    def _take_turn(self) -> float:
        """`drain`, for a process that has to outlive its database's bad moments."""
        pause = _PAUSE_IN_OUTAGE
        with self._outage.survived():
            close_other_connections(self.database)
            pause = self.drain(_SHORTEST_SWEEP if self._seat.is_spare else _SPELL)
        # Not after a slow look, which has earned a longer pause. A long poll is quiet already.
        self._is_idle = self._poll <= POLL and self._poll / 2 < pause < 3 * self._poll
        reset_queries()  # with DEBUG on, Django keeps them
        return pause

    def _look(self) -> tuple[TimerFilter, list[Upcoming], float]:
        """Return the lanes' heads, with the filter and the time at which they were looked for.

        Each look sees as far ahead as the next, so a long poll delays only the newcomers.
        """
        store, within = store_for(self.database), self._poll + _LEAD
        began, was_idle, self._is_idle = time.monotonic(), self._is_idle, False
        if not self._seat.is_spare:
            heads = store.upcoming(self.timer_filter, within, self._poll if was_idle else None)
            looked_twice = was_idle and time.monotonic() > began + self._poll
            return self.timer_filter, heads, began + looked_twice * self._poll
        is_whole = began >= self._next_whole_look
        timer_filter = replace(
            self.timer_filter,
            skip_events=self._seat.others_events(),
            newer_than=None if is_whole else _RECENT,
        )
        heads = store.upcoming(timer_filter, within)
        if is_whole and not any(head.seconds <= 0 for head in heads):
            # Passing over the others' backlog may take a hundredth of the time.
            self._next_whole_look = began + 100 * (time.monotonic() - began)
        return timer_filter, heads, began

    def _pause(self, looked_at: float, next_timer_in: float) -> float:
        took = time.monotonic() - looked_at
        poll = math.inf if self._seat.is_spare else self._poll - took
        # Passing over a blocked scope's backlog is slow. It must not keep the server busy.
        rest = min(10 * took, 0.5) if next_timer_in == math.inf else 0
        return max(min(poll, next_timer_in - took - _LEAD / 2), rest, 0.001)

    def _serve_in_turn(
        self,
        timer_filter: TimerFilter,
        heads: list[Upcoming],
        stop_at: float,
        due_by: datetime | None,
    ) -> bool:
        """Sweep each head's lane, first the one that has waited longest for its turn.

        The tasks of a queue share one turn, the highest priority first. Return whether another
        look is worthwhile.
        """
        served, unfinished = self._last_served, list[Lane]()
        heads.sort(key=lambda h: (served[_turn(h.lane)], -h.lane.rank, served[h.lane], h.seconds))
        share = max(SWEEP / len(heads), _SHORTEST_SWEEP)
        look_at, has_fired = time.monotonic() + SWEEP, False
        for head in heads:
            now = time.monotonic()
            if has_fired and now >= min(look_at, stop_at):
                break
            if any(lane.outranks(head.lane) for lane in unfinished):
                continue
            if not self._has_room(head.lane):
                continue  # the lanes before it took that, so it keeps its place in line
            served[head.lane] = served[_turn(head.lane)] = now
            resting = self._turns[head.lane].resting
            sweep = Sweep(timer_filter, head.lane, head.position, due_by, resting, SERVER_GRACE)
            if self._sweep(sweep, now + max(min(share, stop_at - now), _LEAD)):
                has_fired = True
                if not sweep.ran_dry or head.lane.delivery in config().limited:
                    unfinished.append(head.lane)
        return has_fired

    def _sweep(self, sweep: Sweep, stop_at: float) -> bool:
        """Fire from one lane for a while. Return whether another look is worthwhile."""
        store, turns, fired = store_for(self.database), self._turns[sweep.lane], 0
        if sweep.lane.runner and store.in_outer_transaction:
            attempts = run_here(store, sweep)
            for attempt in attempts:
                self._count(attempt, turns)
            return bool(attempts)
        if sweep.lane.runner:
            return self._has_room(sweep.lane) and self._start_long_functions(store, sweep)
        with store.firing() as allowed:
            turns.resume()
            while allowed and self._has_time(stop_at) and not sweep.ran_dry:
                if other_connection_has_failed(self.database):
                    close_other_connections(self.database)
                # Back here after a turn, so that a scope that has used up its own can rest.
                goes_on = partial(self._should_continue, min(stop_at, time.monotonic() + TURN))
                for attempt in fire(store, sweep, self._seat, self._batch_sizes, goes_on):
                    fired += 1
                    self._count(attempt, turns)
        if not sweep.ran_dry:
            return fired > 0
        anyone_rested = bool(turns.resting)
        turns.new_round()
        return anyone_rested or fired > 0

    def _count(self, attempt: Attempt, turns: ScopeFairness) -> None:
        if wait_ms := attempt.result.wait_ms:
            retry_at = time.monotonic() + wait_ms / 1000 + POLL
            self._last_retry_of_a_row = max(self._last_retry_of_a_row, retry_at)
        if not attempt.was_handed_back:
            logger.debug("Fired %s: %s.", attempt.job, attempt.result.state)
            self.tally[attempt.result.state] += 1
        turns.charge(attempt.job.scope, until=attempt.ended_at)

    def _count_long_functions(self) -> None:
        while self._long.tally:
            self.tally += self._long.tally.popleft()

    def _start_long_functions(self, store: Store, sweep: Sweep) -> bool:
        if self._seat.runs_long_functions:
            return self._long.start(store, sweep) > 0
        began = time.monotonic()
        executing = TimerJob.objects.using(self.database).filter(state="executing").order_by()
        running = list(executing.values_list("event", flat=True).distinct())
        sweep.timer_filter = replace(sweep.timer_filter, skip_events=running)
        if self._long.start(store, sweep, most=1):
            return True
        rest = max(SPARE_POLL, 100 * (time.monotonic() - began))  # it has passed over a backlog
        self._next_spare_lease[sweep.lane] = began + min(rest, _RECENT)
        return False

    def _has_room(self, lane: Lane) -> bool:
        has_own_room = not lane.runner or self._long.room(lane.runner) > 0
        if not lane.runner or (has_own_room and self._seat.runs_long_functions):
            return True
        self._show_room()
        if self._seat.ask_for_room(lane.runner):
            return False
        return has_own_room and time.monotonic() >= self._next_spare_lease[lane]

    def _show_room(self) -> None:
        for runner in ON_THREAD, ON_EVENT_LOOP:
            self._seat.show_room(runner, self._long.room(runner) > 0)

    @property
    def _goes_on(self) -> bool:
        return not (self.is_stopping or self._is_retiring or self._long.one_is_stuck)

    def _should_continue(self, stop_at: float) -> bool:
        return self._has_time(stop_at) and not other_connection_has_failed(self.database)

    def _has_time(self, stop_at: float) -> bool:
        return time.monotonic() < stop_at and self._goes_on and not self._seat.must_rest
