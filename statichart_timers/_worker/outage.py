"""Riding out a server that is down, and replacing the connections that have broken."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from django.db import connections
from django.db.backends.base.base import BaseDatabaseWrapper

from .._core.log import logger

REMIND_EVERY = 60.0


class Outage:
    """It logs one line a minute, and not thousands."""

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


def other_connection_has_failed(database: str) -> bool:
    """Whether a delivery's query has failed on another database, which may be cut off."""
    return any(connection.errors_occurred for connection in _open_connections(database))


def close_other_connections(database: str) -> None:
    """Close those that are broken or past `CONN_MAX_AGE`, as Django does between requests."""
    for connection in _open_connections(database):
        connection.close_if_unusable_or_obsolete()


def _open_connections(besides: str) -> list[BaseDatabaseWrapper]:
    if len(connections.settings) == 1:
        return []  # this runs after each delivery, so the usual case must cost nothing
    return [
        each
        for each in connections.all(initialized_only=True)
        # One in a transaction belongs to our caller, such as a test.
        if each.alias != besides and each.connection is not None and not each.in_atomic_block
    ]
