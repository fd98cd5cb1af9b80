"""The queries of every step: read or lock the row, and write what has changed.

Building them anew would take longer than the rest of the step. So for a model with one table and
one key their SQL is kept. Any other model goes through the ORM.
"""

from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any, Literal

from django.db import connections
from django.db.models import BooleanField, Manager, QuerySet
from django.db.models.expressions import RawSQL

from .snapshots import is_expression

_Locking = Literal["none", "wait", "skip"]


def for_update(rows: QuerySet[Any], *, skip_locked: bool = False) -> QuerySet[Any]:
    no_key = connections[rows.db].features.has_select_for_no_key_update
    return rows.select_for_update(no_key=no_key, skip_locked=skip_locked)


def read(model: Any, pk: Any, database: str) -> Any:
    """The row, with no lock, or `None`."""
    return _first(model, pk, database, "none")


def lock(row: Any, database: str) -> Any:
    """A fresh instance of the row. It raises the model's `DoesNotExist`."""
    model = type(row)
    return _first(model, row.pk, database, "wait") or _rows(model, database, "wait").get(pk=row.pk)


def lock_if_free(row: Any, database: str, condition: str, parameters: Sequence[Any]) -> Any:
    """A fresh instance, or `None` if the row is gone or locked, or the SQL `condition` is false."""
    return _first(type(row), row.pk, database, "skip", condition, parameters)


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


def _first(
    model: Any,
    pk: Any,
    database: str,
    locking: _Locking,
    condition: str = "",
    parameters: Sequence[Any] = (),
) -> Any:
    if not _is_simple(model):
        return next(
            iter(_rows(model, database, locking, condition, parameters).filter(pk=pk)), None
        )
    connection, key = connections[database], (model, locking, condition)
    # On the connection, since a converter belongs to one, and that to one thread.
    if key not in (kept := vars(connection).setdefault("timers_selects", {})):
        rows = _rows(model, database, locking, condition).filter(pk=RawSQL("%s", [None]))
        compiler = rows.query.get_compiler(database)
        sql, columns = compiler.as_sql()[0], [each for each, _, _ in compiler.select]
        names = [each.target.attname for each in columns]
        kept[key] = (
            sql,
            names,
            partial(compiler.apply_converters, converters=compiler.get_converters(columns)),
        )
    sql, names, convert = kept[key]
    with connection.cursor() as cursor:
        cursor.execute(sql, [*parameters, model._meta.pk.get_db_prep_value(pk, connection)])
        found = cursor.fetchall()
    return next((model.from_db(database, names, values) for values in convert(found)), None)


def _rows(
    model: Any,
    database: str,
    locking: _Locking,
    condition: str = "",
    parameters: Sequence[Any] = (),
) -> Any:
    rows = model._base_manager.using(database).order_by()
    if condition:
        rows = rows.filter(RawSQL(condition, parameters, BooleanField()))
    return rows if locking == "none" else for_update(rows, skip_locked=locking == "skip")


def _key(row: Any, database: str) -> Any:
    return row._meta.pk.get_db_prep_value(row.pk, connections[database])
