"""What SQLite needs when several processes write to it, wherever the project has not chosen."""

from contextlib import suppress
from typing import Any

from django.db import OperationalError, router

from .._conf import DELIVERY_DEFAULTS, BadSetting, config
from ..models import TimerJob


def set_sqlite_defaults(*, connection: Any, **_: object) -> None:
    """A receiver of `connection_created`."""
    if connection.vendor != "sqlite" or not _holds_timers(connection):
        return
    options, execute = connection.settings_dict["OPTIONS"], connection.connection.execute
    init_command = options.get("init_command", "").lower()
    if "transaction_mode" not in options:
        # A transaction that reads and then writes would fail at once, and not wait for the lock.
        connection.transaction_mode = "IMMEDIATE"
    if "journal_mode" not in init_command:
        # Readers then never wait. The file keeps the mode, so if it is busy, a later try will do.
        with suppress(OperationalError), connection.wrap_database_errors:
            execute("PRAGMA journal_mode=WAL").close()
    if "timeout" not in options and "busy_timeout" not in init_command:
        execute(f"PRAGMA busy_timeout={(_longest_delivery() + 5) * 1000:.0f}").close()


def _holds_timers(connection: Any) -> bool:
    if connection.alias == router.db_for_write(TimerJob):
        return True
    table = "SELECT 1 FROM sqlite_master WHERE name = ?", [TimerJob._meta.db_table]
    with connection.wrap_database_errors:
        return bool(connection.connection.execute(*table).fetchall())


def _longest_delivery() -> float:
    """In seconds. A writer must be able to wait for it."""
    longest: float = DELIVERY_DEFAULTS["TIMEOUT"]
    with suppress(BadSetting):  # E001 reports it
        return max(each.timeout or longest for each in config().deliveries.values())
    return longest
