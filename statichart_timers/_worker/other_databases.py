"""Looking after the connections that deliveries open to databases other than the timers' own.

Django does this between requests, and a worker has no requests.
"""

from django.db import connections


def close_other_connections(database: str, *, only_after_errors: bool) -> None:
    """Close those that are broken or past `CONN_MAX_AGE`. The next query opens a new one."""
    if len(connections.settings) == 1:
        return  # this runs after each delivery, so the usual case must cost nothing
    for connection in connections.all(initialized_only=True):
        if connection.alias == database or connection.in_atomic_block:  # such as a test's
            continue
        if connection.errors_occurred or not only_after_errors:
            connection.close_if_unusable_or_obsolete()
