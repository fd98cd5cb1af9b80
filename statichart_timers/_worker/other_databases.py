"""Looking after the connections that deliveries open to databases other than the timers' own.

Django does this between requests, and a worker has no requests.
"""

from django.db import connections
from django.db.backends.base.base import BaseDatabaseWrapper


def other_connection_has_failed(database: str) -> bool:
    """Whether a query has failed on one, so that it may be broken for the next delivery too."""
    return any(connection.errors_occurred for connection in _open_connections(database))


def close_other_connections(database: str) -> None:
    """Close those that are broken or past `CONN_MAX_AGE`. The next query opens a new one."""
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
