"""Sharing a worker between scopes, so that a busy one holds up no other."""

import time
from collections import defaultdict

TURN = 0.1  # seconds of delivering, after which a scope rests until the round ends
# A large backlog must not keep a busy scope waiting either. Only the scopes that have not used up
# a turn count towards this, or one slow delivery would end the round that should rest its scope.
LONGEST_ROUND = 5.0
MOST_RESTING = 200  # each claim carries the list


class ScopeFairness:
    """One queue's round. It outlives a drain, or the last of many busy scopes would starve."""

    def __init__(self) -> None:
        self.resting: list[str] = []
        self._spent: defaultdict[str, float] = defaultdict(float)
        self._last_charge = time.monotonic()

    def resume(self) -> None:
        """Firing starts again. Do not charge idle time to a scope."""
        self._last_charge = time.monotonic()
        if sum(self._spent.values()) > LONGEST_ROUND or len(self.resting) >= MOST_RESTING:
            self.new_round()

    def charge(self, scope: str, until: float) -> None:
        """Count the time from the last charge `until` the end of this scope's delivery."""
        self._spent[scope] += until - self._last_charge
        self._last_charge = until
        if self._spent[scope] >= TURN:
            if scope not in self.resting:
                self.resting.append(scope)
            del self._spent[scope]

    def new_round(self) -> None:
        self.resting.clear()
        self._spent.clear()
