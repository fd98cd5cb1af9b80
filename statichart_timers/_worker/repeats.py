"""Logging a repeated error in full once, and then as counts."""

import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from .._core.log import logger
from ..models import TimerJob

COUNT_FOR = 60.0  # seconds between two lines about one error

_counting: ContextVar["RepeatedErrors | None"] = ContextVar("repeated_errors", default=None)


def log_error(job: TimerJob, error: BaseException, message: str, *args: object) -> None:
    """Log it with its traceback, unless a worker is firing that has just logged the same one."""
    repeats = _counting.get()
    if repeats is None or not repeats.count(job, error, message % args):
        logger.error(message, *args, exc_info=error)


@dataclass
class _Repeats:
    error_type: str
    since: float
    count: int = 0
    latest: str = ""  # the line that would have been logged


class RepeatedErrors:
    """One worker's recent errors."""

    def __init__(self) -> None:
        self._recent: dict[tuple[object, ...], _Repeats] = {}

    @contextmanager
    def counting(self) -> Iterator[None]:
        """Within it, `log_error` counts repeats here."""
        outside = _counting.set(self)
        try:
            yield
        finally:
            _counting.reset(outside)
            self.log_counts(older_than=COUNT_FOR)

    def count(self, job: TimerJob, error: BaseException, line: str) -> bool:
        """Return whether the error is a repeat.

        Its text often names a row, so errors are the same if they were raised by the same code.
        """
        places = traceback.walk_tb(error.__traceback__)
        key = job.event, type(error), *((frame.f_code, number) for frame, number in places)
        if key not in self._recent:
            self._recent[key] = _Repeats(type(error).__name__, since=time.monotonic())
            return False
        self._recent[key].count += 1
        self._recent[key].latest = line
        return True

    def log_counts(self, older_than: float = 0) -> None:
        """Forget an error that has not come again, so that it is logged in full next time."""
        now = time.monotonic()
        for key, repeats in list(self._recent.items()):
            if now - repeats.since < older_than:
                continue
            if repeats.count:
                logger.error(
                    "The same %s came %d more time(s) in %.0f s. The latest: %s",
                    *(repeats.error_type, repeats.count, now - repeats.since, repeats.latest),
                )
                repeats.since, repeats.count = now, 0
            else:
                del self._recent[key]
