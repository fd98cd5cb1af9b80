"""What the timer processes of one cluster know of each other.

They share a little memory and take no lock, so one that dies or freezes holds up no other. A race
costs at most one more query. The memory settles three things:

- **Who looks for timers.** One idle process, the lookout, does. So an idle cluster's queries do not
  grow with its size. Another takes over when the lookout finds work, or misses its turn.
- **What the last free process may take.** It is the spare, and leaves alone the events that the
  others are in. So no event can fill every process.
- **Who has room for a long function.** A lookout that has none asks a process that has. If all
  are full, the last process runs one of each event that is running nowhere.

Times are `time.monotonic()`, which all processes of a machine share.
"""

import multiprocessing
import time
from collections.abc import Callable
from ctypes import Structure, c_bool, c_char, c_double, c_int
from multiprocessing.connection import wait
from typing import Any

from .._core.limits import MAX_NAME_LENGTH
from .._core.states import ON_EVENT_LOOP

#: How often the spare looks. It may have to pass over a backlog each time.
SPARE_POLL = 0.5
_TAKE_OVER_AFTER = 0.03  # for each seat in turn, so that only one does
_LONGEST_SLEEP = 1.0
# A process that takes longer than this to record an attempt is waiting for an open transaction.
_RECORDING_TAKES = 0.5
_ANSWERS_IN = 1.0  # seconds, or else the process is frozen

_AWAY, _IDLE, _BUSY, _LEFT = range(4)


class _Status(Structure):
    _fields_ = [
        ("activity", c_int),
        ("is_rung", c_bool),
        ("asked_to_look_at", c_double),  # until it does
        ("has_room", c_bool * 2),  # on a thread, and on the event loop
        ("recording_since", c_double),
        ("event", c_char * (4 * MAX_NAME_LENGTH + 1)),
    ]


class _Shared(Structure):
    _fields_ = [
        ("lookout", c_int),
        ("next_look", c_double),
        ("is_stopping", c_bool),
        ("is_set_up", c_bool),
    ]


class Team:
    """A seat for each process. A process that is replaced leaves its seat to the next."""

    def __init__(self, size: int, context: Any = multiprocessing) -> None:
        self.shared = context.RawValue(_Shared)
        self.statuses = context.RawArray(_Status, size)
        self.bells = [context.Pipe(duplex=False) for _ in range(size)]

    def vacate(self, number: int) -> None:
        self.statuses[number].activity = _AWAY
        self.statuses[number].is_rung = False
        self.statuses[number].asked_to_look_at = 0

    def has_left(self, number: int) -> bool:
        """Whether its process wants to be replaced. It may still be finishing long functions."""
        return bool(self.statuses[number].activity == _LEFT)

    def stop(self) -> None:
        self.shared.is_stopping = True
        for number in range(len(self.bells)):
            self.ring(number)

    def ring(self, number: int) -> None:
        if not self.statuses[number].is_rung:  # or a frozen process's pipe would fill up
            self.statuses[number].is_rung = True
            self.bells[number][1].send_bytes(b"")


class Seat:
    """One process's view of its team."""

    def __init__(self, team: Team, number: int) -> None:
        self._team, self._number, self._shared = team, number, team.shared
        self._own = team.statuses[number]
        self._others = {n: status for n, status in enumerate(team.statuses) if n != number}
        self._next_spare_look = 0.0
        self._has_left = False
        #: Whether every other process was busy when this one took its turn.
        self.is_spare = False
        #: Whether it has refused an attempt since then, and has to become the spare.
        self.must_rest = False

    @classmethod
    def alone(cls) -> "Seat":
        return cls(Team(1), 0)

    @property
    def is_stopping(self) -> bool:
        return bool(self._shared.is_stopping)

    def set_up_once(self, set_up: Callable[[], object]) -> None:
        """Call it, unless it has returned in some process of the team. Two may call it at once."""
        if not self._shared.is_set_up:
            set_up()
            self._shared.is_set_up = True

    def wait_for_turn(self, poll: float) -> bool:
        """Wait for a second at most. Return whether this process is to look for timers now."""
        if self._own.activity == _BUSY:
            return True
        self._own.activity, self.must_rest = _IDLE, False
        others = self._others.values()
        self.is_spare = bool(others) and all(other.activity == _BUSY for other in others)
        if self.is_spare:
            seconds = self._next_spare_look - time.monotonic()
        else:
            delay = 0 if self._shared.lookout == self._number else 1 + self._number
            seconds = self._shared.next_look + delay * _TAKE_OVER_AFTER - time.monotonic()
        if self._own.asked_to_look_at:
            self._own.asked_to_look_at = 0
        elif seconds > 0:
            self._sleep(min(seconds, _LONGEST_SLEEP))
            return False
        if not self.is_spare:
            self._look_again_in(poll)  # or the others would look too while this one does
        return True

    def end_turn(self, pause: float) -> None:
        """With no pause, there is more to fire at once."""
        if self.is_spare:
            self._next_spare_look = time.monotonic() + min(pause, SPARE_POLL)
        elif pause > 0:
            self._look_again_in(pause)
        elif self._own.activity != _BUSY:
            self._look_again_in(0)
        if pause > 0 or self.is_spare or self.must_rest:
            self._own.activity = _IDLE

    def leave(self) -> None:
        if not self._has_left:
            self._has_left = True
            self._wake_next_lookout()
            self._own.activity = _LEFT

    def wake(self) -> None:
        """Have this process look for timers soon. Any of its threads may call this."""
        if not self._has_left:
            self._ask_to_look(self._number)

    @property
    def runs_long_functions(self) -> bool:
        """The last process runs them only as the spare, so that `timer_workers` sets the most."""
        return self._number < len(self._others) or not any(map(_is_free, self._others.values()))

    def show_room(self, runner: str, has_room: bool) -> None:
        self._own.has_room[runner == ON_EVENT_LOOP] = has_room

    def ask_for_room(self, runner: str) -> bool:
        """A long function is due, for which this process has no room. Return if another has."""
        for number, other in self._others.items():
            if _is_free(other) and other.has_room[runner == ON_EVENT_LOOP]:
                self._ask_to_look(number)
                return True
        return False

    def others_events(self) -> list[str]:
        return sorted(
            {_event_of(other).decode(errors="replace") for other in self._others.values()}
        )

    def start(self, event: str) -> bool:
        """An attempt is to start. Return false if its event would then fill every process."""
        own = self._own
        own.event, own.recording_since = (name := event.encode()), 0
        if own.activity != _BUSY:
            own.activity = _BUSY
            self._wake_next_lookout()
        # Read only after writing, so that two processes cannot both miss the other.
        others = self._others.values()
        if others and all(_event_of(other) == name for other in others):
            self.must_rest = True
            return False
        return True

    def start_recording(self) -> None:
        self._own.recording_since = time.monotonic()

    def _ask_to_look(self, number: int) -> None:
        status = self._team.statuses[number]
        status.asked_to_look_at = status.asked_to_look_at or time.monotonic()
        self._team.ring(number)

    def _look_again_in(self, seconds: float) -> None:
        self._shared.lookout, self._shared.next_look = self._number, time.monotonic() + seconds

    def _wake_next_lookout(self) -> None:
        idle = [number for number, other in self._others.items() if other.activity == _IDLE]
        if idle:
            self._shared.lookout, self._shared.next_look = idle[0], time.monotonic()
            self._team.ring(idle[0])

    def _sleep(self, seconds: float) -> None:
        bell = self._team.bells[self._number][0]
        if wait([bell], seconds):  # unlike a semaphore's, this timeout ignores the wall clock
            bell.recv_bytes()
        self._own.is_rung = False


def _is_free(status: _Status) -> bool:
    """It is neither busy nor frozen. One that is starting will be free in a moment."""
    asked_at = status.asked_to_look_at
    return status.activity != _BUSY and not (asked_at and time.monotonic() > asked_at + _ANSWERS_IN)


def _event_of(status: _Status) -> bytes:
    """The event that this process is taken up with. It is empty if there is none."""
    since = status.recording_since
    if status.activity != _BUSY or (since and time.monotonic() > since + _RECORDING_TAKES):
        return b""
    return bytes(status.event)
