"""Keeping a delivery within its timeout."""

import faulthandler
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

from .._core.errors import DeliveryTimeout

# Seconds past its timeout at which a delivery that has ignored the alarm loses its process,
_EXIT_GRACE = 2.0
_EXIT_SLACK = 0.5
# and at which one whose process is frozen or cut off loses its connection.
SERVER_GRACE = 3.0

_STDERR = 2


class TimeLimit:
    """An alarm that raises inside the delivery, and a watchdog for a call that never returns.

    Signals reach only the main thread, so elsewhere nothing is enforced.
    """

    def __init__(self, *, enabled: bool) -> None:
        self._enabled = enabled and threading.current_thread() is threading.main_thread()
        self._alarm = self._enabled and hasattr(signal, "setitimer")
        self._running: float | None = None
        self._exit_at: float | None = None
        #: The alarm went off, and may have interrupted Django or the driver anywhere.
        self.rang = False

    def __enter__(self) -> Self:
        if self._alarm:
            self._previous_handler = signal.signal(signal.SIGALRM, self._ring)
        return self

    def __exit__(self, *_: object) -> None:
        self._watch(None)
        if self._alarm:
            signal.signal(signal.SIGALRM, self._previous_handler)

    @contextmanager
    def of(self, seconds: float | None) -> Iterator[None]:
        if seconds is None or not self._enabled:
            self._watch(None)
            yield
            return
        began = time.monotonic()
        self._watch(began + seconds + _EXIT_GRACE)
        try:
            self._set_alarm(seconds)
            yield
        finally:
            self._set_alarm(None)
        if time.monotonic() - began >= seconds:  # the delivery swallowed the alarm
            raise _timeout(seconds)

    def _set_alarm(self, seconds: float | None) -> None:
        self._running = seconds
        if self._alarm:
            signal.setitimer(signal.ITIMER_REAL, seconds or 0)

    def _ring(self, *_: Any) -> None:
        if self._running is not None:
            self.rang = True
            raise _timeout(self._running)

    def _watch(self, exit_at: float | None) -> None:
        """Setting the watchdog starts a thread, so quick deliveries in a row share one."""
        if exit_at is None:
            if self._exit_at is not None:
                faulthandler.cancel_dump_traceback_later()
            self._exit_at = None
        elif self._exit_at is None or not exit_at <= self._exit_at <= exit_at + _EXIT_SLACK:
            self._exit_at = exit_at + _EXIT_SLACK
            seconds = self._exit_at - time.monotonic()
            faulthandler.dump_traceback_later(seconds, exit=True, file=_STDERR)


def _timeout(seconds: float) -> DeliveryTimeout:
    return DeliveryTimeout(f"The delivery outlasted its timeout of {seconds:g} s.")
