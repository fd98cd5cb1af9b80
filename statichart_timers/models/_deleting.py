"""Deleting a row whose key another may get takes its timers out of that key's way.

These take the place of the two methods through which Django deletes rows. A signal would cost
queries for each row, and would make Django load the rows that it now deletes with one statement.
"""

from functools import wraps
from typing import Any

from django.db import connections, models, router, transaction
from django.db.models import CharField, Q, QuerySet, Value, sql
from django.db.models.functions import Cast, Coalesce, Concat, Left, Substr

from .._core.batches import batches
from .._core.limits import MAX_CALLER_ORDINAL, MAX_NAME_LENGTH
from .._store import STORES
from . import _tenancy
from ._inheritance import ancestors_of
from ._job import TimerJob
from ._marks import FreedScope, Mark
from ._scopes import scope_of_pk, scope_starts_with

_CHUNK = 500
_TEXT: "CharField[str, str]" = CharField()
_RANDOM_KEYS = ("sessions", "django_q")  # apps that delete often, and make their keys in code

_delete_batch = sql.DeleteQuery.delete_batch
_raw_delete = QuerySet._raw_delete
_migrated = set[str]()


def follow_deletes() -> None:
    sql.DeleteQuery.delete_batch = delete_batch  # type: ignore[method-assign]
    QuerySet._raw_delete = raw_delete  # type: ignore[method-assign, assignment]


@wraps(_delete_batch)
def delete_batch(self: Any, pk_list: Any, using: str) -> int:
    if not (database := _where_to_look(self.model, using)):
        return _delete_batch(self, pk_list, using)
    with transaction.atomic(using, savepoint=False):
        count = _delete_batch(self, pk_list, using)
        _set_timers_aside(self.model, pk_list, using, database)
    return count


@wraps(_raw_delete)
def raw_delete(self: Any, using: str) -> Any:
    if not (database := _where_to_look(self.model, using)):
        return _raw_delete(self, using)
    # A plain query, as the deletion makes it: that of django-safedelete would hide rows.
    rows = QuerySet[Any](self.model, self.query.chain(sql.Query), using)
    with transaction.atomic(using, savepoint=False):
        keys = list(rows.values_list("pk", flat=True))
        count = _raw_delete(self, using)
        _set_timers_aside(self.model, keys, using, database)
    return count


def _may_reuse_keys(model: Any) -> bool:
    key = [model, *ancestors_of(model)][-1]._meta.pk
    if isinstance(key, models.AutoField) or model._meta.app_label in _RANDOM_KEYS:
        return False
    return not (isinstance(key, models.UUIDField) and (key.has_default() or key.has_db_default()))


def _where_to_look(model: Any, using: str) -> str | None:
    """The database of the model's timers, if its keys may be reused and it has any."""
    if not _may_reuse_keys(model):
        return None
    database = TimerJob.objects.db if using == router.db_for_write(model) else using
    if database not in _migrated:
        if connections[database].vendor not in STORES:
            return None
        with _tenancy.current.entered("", database):
            if Mark._meta.db_table not in connections[database].introspection.table_names():
                return None
        _migrated.add(database)
    label = model._meta.concrete_model._meta.label_lower
    of_model = scope_starts_with(f"{_tenancy.current.prefix_for(model)}{label}:")
    return database if _stored_scopes(database, of_model).exists() else None


def _stored_scopes(database: str, among: Q) -> QuerySet[Any, str]:
    timers, marks = (
        each.objects.using(database).filter(among).values_list("scope", flat=True)
        for each in (TimerJob, Mark)
    )
    return timers.union(marks, all=True)


def _set_timers_aside(model: Any, keys: list[Any], using: str, database: str) -> None:
    """Cancel them, and move each to a scope of its own: `deleted:<its id>:shop.product:A1`."""
    prefix = _tenancy.current.prefix_for(model)
    rest = Substr("scope", len(prefix) + 1)
    aside = Concat(
        Value(f"{prefix}deleted:"), Cast("id", _TEXT), Value(":"), rest, output_field=_TEXT
    )
    for some in batches(keys, _CHUNK):
        by_scope = {scope_of_pk(model, key, using): key for key in some}
        if not (scopes := set(_stored_scopes(database, Q(scope__in=list(by_scope))))):
            continue
        # Another transaction may have changed a row, so that the deletion no longer matched it.
        kept = QuerySet[Any](model, using=using).filter(pk__in=[by_scope[each] for each in scopes])
        scopes -= {scope_of_pk(model, key, using) for key in kept.values_list("pk", flat=True)}
        timers = TimerJob.objects.using(database).filter(scope__in=scopes)
        numbered = timers.filter(ordinal__range=(1, MAX_CALLER_ORDINAL)).values_list("scope")
        with transaction.atomic(database, savepoint=False):
            timers.cancel_pending()
            freed = [FreedScope(start=scope) for (scope,) in numbered.distinct()]
            FreedScope.objects.using(database).bulk_create(freed)
            timers.update(
                scope=Left(aside, MAX_NAME_LENGTH),
                key_scope=Coalesce("key_scope", "scope", output_field=_TEXT),
                leaves_mark=False,
            )
            Mark.objects.using(database).filter(scope__in=scopes).delete()
