"""Draining: firing one due timer after another, in one thread."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from functools import partial

from django.core.exceptions import ImproperlyConfigured
from django.db import reset_queries

from .._conf import config
from .._core.log import logger
from .._store import store_for
from .._store.base import Sweep, TimerFilter, Upcoming
from .attempt import fire
from .batch import batch_sizes
from .fairness import TURN, ScopeFairness
from .other_databases import close_other_connections, other_connection_has_failed
from .outage import Outage
from .repeats import RepeatedErrors
from .time_limit import SERVER_GRACE
from .upkeep import Upkeep

# How soon a newcomer is noticed. With upkeep, an idle cluster stays under 20 queries a second.
POLL = 0.08
SWEEP = 0.5  # shared by the queues that have timers due. Then the worker looks for newcomers.
_SHORTEST_SWEEP = 0.1


def cluster_filter(queues: Sequence[str] | None) -> TimerFilter:
    """Every timer in `queues`, but only after the grace that its backend asks for."""
    waits = {}
    for alias, delivery in config().deliveries.items():
        with suppress(ImproperlyConfigured):  # each of its timers reports that when it is tried
            if delivery.grace:
                waits[alias] = delivery.grace.total_seconds()
    return TimerFilter(queues=queues, waits={"": 0, **waits} if waits else None)


class Worker:
    def __init__(self, database: str, timer_filter: TimerFilter, *, timeouts: bool = True) -> None:
        self.database = database
        self.timer_filter = timer_filter
        self.stopping = False
        #: How many attempts ended in each state.
        self.tally = Counter[str]()
        self.repeated_errors = RepeatedErrors()
        self._last_served: dict[str, float] = {}  # by queue
        self._grace = SERVER_GRACE if timeouts else None
        self._turns: defaultdict[str, ScopeFairness] = defaultdict(ScopeFairness)
        self._batch_sizes = batch_sizes()
        self._upkeep = Upkeep(database)
        self._outage = Outage("fire timers")

    def drain(
        self, seconds: float = math.inf, *, linger: float = 0, due_by: datetime | None = None
    ) -> None:
        """Fire until nothing is left or `seconds` have passed. Wait for what is `linger` away."""
        began = time.monotonic()
        with self.repeated_errors.counting():
            while time.monotonic() < began + seconds and not self.stopping:
                self._upkeep.run_if_due()
                within = max(0, began + linger - time.monotonic())
                heads = store_for(self.database).upcoming(self.timer_filter, within, most=1)
                wait = max(0, min((head.seconds for head in heads), default=0))
                time.sleep(wait)
                due = [head for head in heads if head.seconds <= wait]
                if not self._serve_in_turn(due, began + seconds, due_by):
                    return

    def try_drain(self, seconds: float, *, linger: float) -> None:
        """`drain`, for a process that has to outlive its database's bad moments."""
        with self._outage.survived():
            close_other_connections(self.database)
            self.drain(seconds, linger=linger)
        reset_queries()  # with DEBUG on, Django keeps them

    def run_forever(self) -> None:
        while not self.stopping:
            began = time.monotonic()
            self.try_drain(1, linger=POLL)
            time.sleep(max(0, began + (0.25 if self._outage.is_on else POLL) - time.monotonic()))

    def stop(self) -> None:
        """Stop after the running delivery. Call it from any thread, or a signal handler."""
        self.stopping = True

    def _serve_in_turn(
        self, heads: list[Upcoming], stop_at: float, due_by: datetime | None
    ) -> bool:
        """Sweep each head's queue, first the one that has waited longest for its turn.

        Return whether another look is worthwhile.
        """
        heads.sort(key=lambda head: (self._last_served.get(head.queue, 0), head.seconds))
        share = max(SWEEP / max(1, len(heads)), _SHORTEST_SWEEP)
        look_at, has_fired = min(stop_at, time.monotonic() + SWEEP), False
        for head in heads:
            now = time.monotonic()
            if now >= (look_at if has_fired else stop_at):
                break
            self._last_served[head.queue] = now
            has_fired |= self._sweep(head, min(stop_at, now + share), due_by)
        return has_fired

    def _sweep(self, head: Upcoming, stop_at: float, due_by: datetime | None) -> bool:
        """Fire from the head's queue for a while. Return whether another look is worthwhile."""
        store, turns = store_for(self.database), self._turns[head.queue]
        start = head.position, head.id
        sweep = Sweep(self.timer_filter, head.queue, start, due_by, turns.resting, self._grace)
        sweep.batch_sizes = self._batch_sizes
        fired = 0
        with store.firing() as allowed:
            turns.resume()
            while allowed and self._has_time(stop_at) and not sweep.ran_dry:
                if other_connection_has_failed(self.database):
                    close_other_connections(self.database)
                # Back here after a turn, so that a scope that has used up its own can rest.
                turn_ends = min(stop_at, time.monotonic() + TURN)
                for attempt in fire(store, sweep, partial(self._should_continue, turn_ends)):
                    fired += 1
                    if attempt.was_handed_back:
                        continue
                    logger.debug("Fired %s: %s.", attempt.job, attempt.result.state)
                    self.tally[attempt.result.state] += 1
                    turns.charge(attempt.job.scope, until=attempt.ended_at)
        if not sweep.ran_dry:
            return fired > 0
        anyone_rested = bool(turns.resting)
        turns.new_round()
        return anyone_rested or fired > 0

    def _should_continue(self, stop_at: float) -> bool:
        return self._has_time(stop_at) and not other_connection_has_failed(self.database)

    def _has_time(self, stop_at: float) -> bool:
        return time.monotonic() < stop_at and not self.stopping
