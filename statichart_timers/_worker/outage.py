"""Riding out a server that is down, with one line in the log and not thousands."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from django.db import connections

from .._core.log import logger

REMIND_EVERY = 60.0


class Outage:
    def __init__(self, activity: str) -> None:
        self._activity = activity
        self._began: float | None = None
        self._next_report = 0.0

    @property
    def is_on(self) -> bool:
        return self._began is not None

    @contextmanager
    def survived(self) -> Iterator[None]:
        """Swallow an error, and have the next try start on a new connection."""
        try:
            yield
        except Exception:
            now = time.monotonic()
            self._began = self._began or now
            if now >= self._next_report:
                self._next_report = now + REMIND_EVERY
                logger.exception("Cannot %s. Trying again until it works.", self._activity)
            connections.close_all()
        else:
            if self._began is not None:
                lasted = time.monotonic() - self._began
                logger.warning("Can %s again, after %.1f s.", self._activity, lasted)
            self._began, self._next_report = None, 0.0
