"""The two queries of every step: lock the row, and write what has changed.

Building them anew would take longer than the rest of the step. So for a model with one table and
one key their SQL is kept. Any other model goes through the ORM.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from django.db import connections
from django.db.models import Manager, QuerySet
from django.db.models.expressions import RawSQL

from .snapshots import is_expression


def for_update(rows: QuerySet[Any]) -> QuerySet[Any]:
    return rows.select_for_update(no_key=connections[rows.db].features.has_select_for_no_key_update)


def lock(row: Any, database: str) -> Any:
    """A fresh instance of the row. It raises the model's `DoesNotExist`."""
    model: Any = type(row)
    if _is_simple(model):
        sql, key = _select(model, database), _key(row, database)
        for found in model._base_manager.raw(sql, [key], using=database):
            return found
    return for_update(model._base_manager.using(database).filter(pk=row.pk)).get()


def write(row: Any, database: str, values: Sequence[tuple[Any, Any]]) -> bool:
    """Write these fields and values, or return false if that takes the ORM."""
    if not (values and _is_simple(row._meta.model)) or any(
        is_expression(value) or hasattr(field, "get_placeholder") for field, value in values
    ):
        return False
    connection, meta = connections[database], row._meta
    quote = connection.ops.quote_name
    columns = ", ".join(f"{quote(field.column)} = %s" for field, _ in values)
    prepared = [field.get_db_prep_save(value, connection) for field, value in values]
    with connection.cursor() as cursor:
        cursor.execute(
            f"UPDATE {quote(meta.db_table)} SET {columns} WHERE {quote(meta.pk.column)} = %s",
            [*prepared, _key(row, database)],
        )
    return True


@lru_cache(maxsize=256)
def _is_simple(model: Any) -> bool:
    meta = model._meta.concrete_model._meta
    return (
        type(model._base_manager) is Manager
        and not (meta.parents or meta.is_composite_pk or hasattr(meta.pk, "get_placeholder"))
        and not any(field.generated for field in meta.concrete_fields)
    )


@lru_cache(maxsize=256)
def _select(model: Any, database: str) -> str:
    rows = model._base_manager.using(database).order_by().filter(pk=RawSQL("%s", [None]))
    return str(for_update(rows).query.get_compiler(database).as_sql()[0])


def _key(row: Any, database: str) -> Any:
    return row._meta.pk.get_db_prep_value(row.pk, connections[database])
