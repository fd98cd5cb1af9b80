"""Watching for due timers on behalf of workers that cannot watch for themselves."""

import time

from .._store import store_for
from .._store.base import TimerFilter, Upcoming
from .loop import POLL
from .outage import Outage
from .upkeep import Upkeep

_MARGIN = 0.02  # for the time that a look itself takes
#: A worker is called this early, and sleeps until the timer is due.
LEAD = POLL + _MARGIN
# A timer that is still there has no free worker, or is locked by an open transaction.
_REMIND_AFTER = 0.5


class DuePoller:
    """Looks every `poll` seconds, and sooner when it has seen that a timer is coming.

    So a long `poll` delays only the timers that are due within `poll` of being stored.
    """

    def __init__(self, database: str, timer_filter: TimerFilter, workers: int, poll: float) -> None:
        self._database = database
        self._filter = timer_filter
        self._workers = workers
        self._poll = poll
        # Whoever asks for quiet gets less upkeep too, but still a rescue within seconds.
        self._upkeep = Upkeep(database, every=min(max(1, 3 * poll), 5))
        self._outage = Outage("look for due timers")
        self._called_for: dict[tuple[int, str, bool], float] = {}
        #: When to look again, by `time.monotonic()`.
        self.next_look = 0.0

    def workers_wanted(self, *, most: int, is_firing: bool) -> int:
        """How many more workers to call, for timers that are due now or within `LEAD`."""
        began = time.monotonic()
        if began < self.next_look:
            return 0
        wanted, pause = 0, POLL
        with self._outage.survived():
            self._upkeep.run_if_due()
            if most > 0:
                looking = time.monotonic()
                found = store_for(self._database).upcoming(
                    self._filter, max(LEAD, self._poll + _MARGIN), most=self._workers + 2
                )
                # Looking past a blocked scope's backlog is slow. It must not keep the server busy.
                rest = min(10 * (time.monotonic() - looking), 0.5)
                wanted = min(most, self._count_new([t for t in found if t.seconds <= LEAD]))
                pause = max(rest, self._pause(found, is_firing))
        self.next_look = began + (0.25 if self._outage.is_on else pause)
        return wanted

    def _pause(self, found: list[Upcoming], is_firing: bool) -> float:
        # A delivery hides the other timers of its scope, and may store new ones.
        next_timer_in = 0 if is_firing else min((t.seconds for t in found), default=float("inf"))
        return min(self._poll, POLL if next_timer_in <= LEAD else next_timer_in - POLL)

    def _count_new(self, due: list[Upcoming]) -> int:
        """How many of these no worker has been called for lately."""
        now = time.monotonic()
        self._called_for = {
            timer: when for timer, when in self._called_for.items() if now - when < _REMIND_AFTER
        }
        new = {(each.id, each.position, each.seconds <= 0) for each in due} - {*self._called_for}
        if not new:
            return 0
        with store_for(self._database).firing() as allowed:
            if not allowed:
                return 0
        self._called_for.update(dict.fromkeys(new, now))
        return len(new)
