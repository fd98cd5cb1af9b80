"""A place for `TimerJob.key_scope` while the timers' table does not have that column yet.

One `migrate` may run a host's rename before the migration of ours that adds the column. The scopes
that idempotency keys are made from then wait in a table of their own, until `migrate` ends.
"""

from typing import Any

from django.db import transaction
from django.db.models import QuerySet

from .base import Store

_TIMERS = "statichart_timers_timerjob"
_WAITING = "statichart_timers_first_scope"


def has_table(store: Store, table: str = _TIMERS) -> bool:
    return table in store.connection.introspection.table_names()


def has_column(store: Store) -> bool:
    with store.connection.cursor() as cursor:
        cursor.execute(f"SELECT * FROM {_TIMERS} LIMIT 0")
        return any(column[0] == "key_scope" for column in cursor.description)


def put_aside(store: Store, timers: QuerySet[Any]) -> None:
    """Note the scopes that these timers have. An earlier note of a timer is kept."""
    rows = timers.order_by().values_list("id", "scope")
    select, params = rows.query.get_compiler(connection=store.connection).as_sql()
    store.execute(f"CREATE TABLE IF NOT EXISTS {_WAITING} (id bigint PRIMARY KEY, scope text)")
    store.execute(f"INSERT INTO {_WAITING} {select} ON CONFLICT DO NOTHING", params)


def put_in_place(store: Store) -> None:
    """Move the noted scopes to their column, if there are any and the column is there."""
    if has_table(store, _WAITING) and has_table(store) and has_column(store):
        with transaction.atomic(store.connection.alias):
            store.execute(
                f"UPDATE {_TIMERS} SET key_scope = "
                f"(SELECT scope FROM {_WAITING} WHERE {_WAITING}.id = {_TIMERS}.id) "
                f"WHERE id IN (SELECT id FROM {_WAITING})"
            )
            store.execute(f"DROP TABLE {_WAITING}")
