"""Watching for due timers on behalf of workers that cannot watch for themselves."""

import time

from .._store import store_for
from .._store.base import TimerFilter
from .loop import POLL
from .outage import Outage
from .upkeep import Upkeep

# A timer that is still there has no free worker, or is locked by an open transaction.
REMIND_AFTER = 0.5


class DuePoller:
    def __init__(self, database: str, timer_filter: TimerFilter, workers: int) -> None:
        self._database = database
        self._filter = timer_filter
        self._workers = workers
        self._upkeep = Upkeep(database)
        self._outage = Outage("look for due timers")
        self._called_for: dict[tuple[int, str, bool], float] = {}
        #: When to look again, by `time.monotonic()`.
        self.next_look = 0.0

    def workers_wanted(self, within: float) -> int:
        """How many workers to call, for timers that are due now or `within` seconds."""
        began = time.monotonic()
        if began < self.next_look:
            return 0
        wanted, took = 0, 0.0
        with self._outage.survived():
            self._upkeep.run_if_due()
            looking = time.monotonic()
            wanted = self._look(within)
            took = time.monotonic() - looking
        # Looking past a blocked scope's backlog is slow, and must not keep the database busy.
        self.next_look = began + (0.25 if self._outage.is_on else min(max(POLL, 10 * took), 0.5))
        return wanted

    def _look(self, within: float) -> int:
        store, now = store_for(self._database), time.monotonic()
        found = store.upcoming(self._filter, within, most=self._workers + 2)
        self._called_for = {
            timer: when for timer, when in self._called_for.items() if now - when < REMIND_AFTER
        }
        new = {(each.id, each.position, each.seconds <= 0) for each in found} - {*self._called_for}
        if not new:
            return 0
        with store.firing() as allowed:
            if not allowed:
                return 0
        self._called_for.update(dict.fromkeys(new, now))
        return min(len(new), self._workers)
