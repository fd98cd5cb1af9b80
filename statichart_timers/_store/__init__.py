"""All hand-written SQL, in a module per database."""

from django.core.exceptions import ImproperlyConfigured
from django.db import connections

from .base import Store
from .postgresql import PostgreSQLStore
from .sqlite import SQLiteStore

STORES: dict[str, type[Store]] = {"postgresql": PostgreSQLStore, "sqlite": SQLiteStore}


def store_for(database: str) -> Store:
    """A store on this thread's connection. It is cheap to make, and not for keeping."""
    connection = connections[database]
    if connection.vendor not in STORES:
        raise ImproperlyConfigured(
            f"Timers need PostgreSQL or SQLite, and {database!r} is {connection.display_name}."
        )
    return STORES[connection.vendor](connection)
