"""Our replacements for django-q2's two queues, and for its event that stops the pusher.

django-q2's are built on multiprocessing's locks, so one process that is killed while it holds a
lock stops the whole cluster. Here a death loses at most the messages that the process had in hand.
"""

import os
import pickle
import time
from ctypes import c_bool, c_int64
from enum import IntEnum
from multiprocessing.reduction import ForkingPickler
from typing import Any, NamedTuple

from django_q.cluster import get_mp_context

from .._core.log import logger
from .locks import process_lock
from .pipe import MessagePipe

STOP = "STOP"  # django-q2's message to a worker or the monitor
_OUTLIVE_GUARD = 10.0  # seconds


class StopFlag:
    """Set by the guard when the cluster stops."""

    def __init__(self) -> None:
        self._flag = get_mp_context().RawValue(c_bool)
        self._guard_pid = os.getpid()
        self._guard_seen_at = time.monotonic()

    def set(self) -> None:
        self._flag.value = True

    def is_set(self) -> bool:
        return self._flag.value or self.is_abandoned()

    def is_abandoned(self) -> bool:
        """Whether the guard has been dead for a while.

        `qcluster` exits with its guard, and the process manager starts another. The old processes
        bridge that gap. Then they leave, or they would run old code after the next deploy.
        """
        if self._guard_pid == os.getppid():
            self._guard_seen_at = time.monotonic()
        return time.monotonic() > self._guard_seen_at + _OUTLIVE_GUARD


class Bell:
    """Wakes a thread of another process. It is a semaphore, which nobody holds."""

    def __init__(self) -> None:
        self._rings = get_mp_context().Semaphore(0)

    def ring(self) -> None:
        self._rings.acquire(block=False)  # so that unheard rings do not add up
        self._rings.release()

    def wait(self, timeout: float) -> bool:
        return bool(self._rings.acquire(timeout=max(0, timeout)))


class Activity(IntEnum):
    """What a worker is doing, and so also what a message asks it to do."""

    AWAY = 0  # starting, or leaving
    IDLE = 1
    TASK = 2  # one of the host's
    TIMERS = 3


class Load(NamedTuple):
    queued_tasks: int
    calls: int  # for timers, queued or running
    free_workers: int  # idle, with no queued message to take


class TaskQueue:
    """From the pusher to the workers: the host's tasks and our calls, first in, first out."""

    def __init__(self, workers: int) -> None:
        context = get_mp_context()
        self._pipe = MessagePipe()
        self._read_lock = process_lock()
        self._activities = context.RawArray(c_int64, workers)
        # Running totals, by `Activity`. Each message carries the totals sent so far, and its
        # taker copies them. So the next message corrects the count after one has been lost.
        self._sent = context.RawArray(c_int64, len(Activity))
        self._taken = context.RawArray(c_int64, len(Activity))
        #: Rung when there may be room for another task.
        self.room_bell = Bell()
        #: Rung when a worker has run out of time, and not out of timers.
        self.backlog_bell = Bell()

    # What django-q2 calls.

    def put(self, task: object) -> None:
        self.send(Activity.AWAY if task == STOP else Activity.TASK, task)

    def qsize(self) -> int:
        return self.load().queued_tasks

    def empty(self) -> bool:
        return self.qsize() == 0

    def close(self) -> None:
        self._pipe.flush()

    join_thread = close

    # What the pusher and the guard call.

    def send(self, activity: Activity, content: object = None) -> None:
        if pickled := _pickled(content):
            self._sent[activity] += 1
            self._pipe.send(pickle.dumps((activity, self._sent[:], pickled)))

    def has_data(self) -> bool:
        return self._pipe.has_data()

    def load(self) -> Load:
        # Read in the opposite order to `take`'s writes, so that no message is missed in between.
        taken = self._taken[:]
        activities = self._activities[:]
        tasks, calls = (self._sent[kind] - taken[kind] for kind in (Activity.TASK, Activity.TIMERS))
        return Load(
            queued_tasks=tasks,
            calls=calls + activities.count(Activity.TIMERS),
            free_workers=max(0, activities.count(Activity.IDLE) - tasks - calls),
        )

    def is_working(self, seat: int) -> bool:
        return self._activities[seat] in (Activity.TASK, Activity.TIMERS)

    # What a worker calls. Its seat is its number in the pool, which its replacement inherits.

    def set_activity(self, seat: int, activity: Activity) -> None:
        if self._activities[seat] != activity:
            self._activities[seat] = activity
            self.room_bell.ring()

    def take(self, seat: int, timeout: float) -> tuple[Activity, Any] | None:
        # Wait outside the lock, so that an idle worker that freezes holds up no other.
        if not self._pipe.has_data(timeout):
            return None
        with self._read_lock:
            # The long timeout is for the rest of a message, whose sender may be slow or dead.
            message = self._pipe.receive(timeout=60) if self._pipe.has_data() else None
            self._pipe.forget_incomplete()
            if message is None:
                return None
            activity, sent, pickled = pickle.loads(message)
            self._activities[seat] = activity
            self._taken[:] = sent
        self.room_bell.ring()
        return activity, pickle.loads(pickled)


class ResultQueue:
    """From the workers to the monitor. django-q2 calls all of it."""

    def __init__(self) -> None:
        self._pipe = MessagePipe()
        self._size = get_mp_context().Value(c_int64, lock=process_lock())

    def put(self, result: object) -> None:
        if pickled := _pickled(result):
            with self._size.get_lock():
                self._size.value += 1
            self._pipe.send(pickled)

    def get(self) -> Any:
        self._pipe.close_for_sending()
        try:
            message = self._pipe.receive()
        except EOFError:  # the guard has died, and the last worker has left
            return STOP
        with self._size.get_lock():
            # Starting again from zero corrects the count after a result has been lost.
            self._size.value = max(0, self._size.value - 1) if self._pipe.has_data() else 0
        return pickle.loads(message or b"")

    def qsize(self) -> int:
        return int(self._size.get_obj().value)  # without the lock, so that the guard never waits

    def empty(self) -> bool:
        return self.qsize() == 0

    def close(self) -> None:
        self._pipe.flush()

    join_thread = close


def _pickled(content: object) -> bytes | None:
    """Like multiprocessing's queue, drop what cannot be pickled, and keep the process alive."""
    try:
        return bytes(ForkingPickler.dumps(content))
    except Exception:
        logger.exception("A django-q2 task or its result cannot be pickled, and is dropped.")
        return None
