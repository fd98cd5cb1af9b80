"""Keeping a delivery within its timeout, on any thread."""

import ctypes
import faulthandler
import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, Self

from django.db import connections

from .._core.errors import DeliveryTimeout

# Seconds past its timeout at which a delivery that has ignored the interrupt loses its process,
_EXIT_GRACE = 2.0
_EXIT_SLACK = 0.5
# and at which one whose process is frozen or cut off loses its connection.
SERVER_GRACE = 3.0

_TICK = 0.05
_STDERR = 2
# Not SIGALRM, which other code sets and resets: django-q2 does, around a task with `sync=True`.
# Nothing else uses this one, and a process ignores it by default.
_SIGNAL = getattr(signal, "SIGURG", None)


class TimeLimit:
    """Raises `DeliveryTimeout` inside the deliveries of the thread that has entered it.

    The main thread gets a signal, which also ends a sleep or a wait. If that does not help, its
    process exits. Any other thread gets the error when it next runs Python, and its queries are
    cancelled.
    """

    def __init__(self, *, enabled: bool) -> None:
        self._enabled = enabled
        self._thread_id = threading.get_ident()
        self._is_main = threading.current_thread() is threading.main_thread()
        self._by_signal = enabled and self._is_main and _SIGNAL is not None
        self._connections = [] if self._by_signal else connections.all()
        self._lock = threading.Lock()  # so that no interrupt comes after its delivery has ended
        self._seconds: float | None = None  # the timeout of the running delivery
        self._interrupt_at: float | None = None
        self._ended_at = 0.0
        #: The timeout struck, and may have interrupted Django or the driver anywhere.
        self.rang = False

    def __enter__(self) -> Self:
        if self._by_signal and _SIGNAL:
            self._previous_handler = signal.signal(_SIGNAL, self._on_signal)
        if self._enabled:
            _watcher.add(self)
        return self

    def __exit__(self, *_: object) -> None:
        _watcher.limits.discard(self)
        with self._lock:
            exit_process_at(self, None)
        if self._by_signal and _SIGNAL:
            signal.signal(_SIGNAL, self._previous_handler)

    @contextmanager
    def of(self, seconds: float | None) -> Iterator[None]:
        if seconds is None or not self._enabled:
            yield
            return
        deadline = time.monotonic() + seconds
        with self._lock:
            self._seconds, self._interrupt_at = seconds, deadline
            if self._is_main:
                exit_process_at(self, deadline + _EXIT_GRACE)
        try:
            try:
                yield
            finally:
                self._end()
        except DeliveryTimeout as error:
            self._end()  # it may have struck in there
            error.args = timeout_error(seconds).args  # another thread can raise only a bare class
            raise
        if time.monotonic() >= deadline:  # the delivery swallowed it
            raise timeout_error(seconds)

    def check(self, now: float) -> None:
        """The watcher calls this, from its own thread."""
        with self._lock:
            if self._interrupt_at is not None and now >= self._interrupt_at:
                self._interrupt_at, self.rang = None, True
                self._interrupt()
            elif self._seconds is None and now > self._ended_at + _EXIT_SLACK:
                # A delivery with no timeout has begun, or the record waits for a lock.
                exit_process_at(self, None)

    def _end(self) -> None:
        with self._lock:
            self._seconds = self._interrupt_at = None
            self._ended_at = time.monotonic()
            if self.rang and not self._by_signal:
                _raise_in(self._thread_id, None)

    def _interrupt(self) -> None:
        if self._by_signal and _SIGNAL:
            signal.pthread_kill(self._thread_id, _SIGNAL)
            return
        _raise_in(self._thread_id, DeliveryTimeout)
        for connection in self._connections:
            with suppress(Exception):  # it is closed, or its driver cannot
                driver = connection.connection
                driver.interrupt() if connection.vendor == "sqlite" else driver.cancel()

    def _on_signal(self, *_: Any) -> None:
        if self._seconds is not None and self._interrupt_at is None:
            raise timeout_error(self._seconds)


class _Watcher:
    """One thread for all the time limits of a process."""

    def __init__(self) -> None:
        self.limits: set[TimeLimit] = set()
        #: When the process has to exit, by whoever asks. Only the first is armed.
        self.exits: dict[object, float] = {}
        self.exit_at: float | None = None
        self.exit_lock = threading.Lock()
        self._has_limits = threading.Event()
        self._thread: threading.Thread | None = None

    def add(self, limit: TimeLimit) -> None:
        self.limits.add(limit)
        self._has_limits.set()
        if self._thread is None:
            self._thread = threading.Thread(target=self._watch, name="timeouts", daemon=True)
            self._thread.start()

    def _watch(self) -> None:
        while self._has_limits.wait():
            self._has_limits.clear()
            while True:
                time.sleep(_TICK)
                if not (limits := list(self.limits)):
                    break
                for limit in limits:
                    limit.check(time.monotonic())


_watcher = _Watcher()
if hasattr(os, "register_at_fork"):  # a fork copies no thread
    os.register_at_fork(after_in_child=_watcher.__init__)  # type: ignore[misc]


def exit_process_at(asker: object, moment: float | None) -> None:
    """Print the stacks and exit, even while C code keeps the GIL. `None` takes that back.

    Setting it starts a thread, so moments that are close together share one.
    """
    watcher = _watcher
    if moment is None and asker not in watcher.exits:
        return
    with watcher.exit_lock:
        if moment is None:
            watcher.exits.pop(asker, None)
        else:
            watcher.exits[asker] = moment
        first = min(watcher.exits.values(), default=None)
        if first is None:
            watcher.exit_at = None
            faulthandler.cancel_dump_traceback_later()
        elif watcher.exit_at is None or not first <= watcher.exit_at <= first + _EXIT_SLACK:
            watcher.exit_at = first + _EXIT_SLACK
            seconds = max(watcher.exit_at - time.monotonic(), 0.001)
            faulthandler.dump_traceback_later(seconds, exit=True, file=_STDERR)


def _raise_in(thread_id: int, error: type[BaseException] | None) -> None:
    """`None` takes back an error that has not been raised yet."""
    argument = ctypes.py_object(error) if error else None
    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread_id), argument)


def timeout_error(seconds: float) -> DeliveryTimeout:
    return DeliveryTimeout(
        f"The delivery outlasted its timeout of {seconds:g} s. If it needs longer, give it a "
        "timeout= of its own."
    )
