"""`update()`, `bulk_update()` and `bulk_create()` arm and cancel timers, as `save()` does.

These take the place of the methods of Django's `QuerySet`. No manager of ours could reach the
querysets of a model's own manager, of `_base_manager` and of relations.
"""

import pickle
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, wraps
from tempfile import SpooledTemporaryFile
from typing import Any, cast

from django.db import connections, transaction
from django.db.models import QuerySet, sql
from django.db.models.expressions import RawSQL

from ... import InvalidTimer
from ...models import TimerHost
from .._internals import (
    Arming,
    Timing,
    arm_each,
    batches,
    manager_for,
    new_arming,
    scope_maker,
    store_for,
)
from . import _arming, _rows
from ._machine import Values, machine_of, plain_state
from ._model import TimedFSM

CHUNK = 2000

#: The values of rows before the write, by their model's label and their primary key.
_Before = dict[str, dict[Any, Values]]

_update, _bulk_update, _bulk_create = QuerySet.update, QuerySet.bulk_update, QuerySet.bulk_create
# The model that is in `bulk_update`, which Django carries out with `update`.
_in_bulk_update = ContextVar[Any]("in_bulk_update", default=None)


@wraps(_update)
def update(self: QuerySet[Any], **values: Any) -> int:
    is_refused = self.query.is_sliced or self.query.combinator  # by Django
    if not _has_timers(self.model, values) or is_refused or _in_bulk_update.get() is self.model:
        return _update(self, **values)
    rows = _all_rows(self)
    # A plain query, as `update` makes it: that of django-safedelete would hide rows.
    matching = QuerySet[Any](self.model, self.query.chain(sql.Query), rows.db)
    keys = _rows.locked(rows.filter(pk__in=matching.values("pk"))).values_list("pk", flat=True)
    with transaction.atomic(rows.db), SpooledTemporaryFile(2**20) as spool:
        # Read all before any write, which may change what the filter matches. A file holds them.
        sizes = []
        for chunk in batches(keys.iterator(CHUNK), CHUNK):
            pickle.dump((chunk, _read_before(rows, chunk)), spool)
            sizes.append(len(chunk))

        def chunks() -> Iterator[tuple[list[Any], _Before]]:
            spool.seek(0)
            return (pickle.load(spool) for _ in sizes)

        count = _update_exactly(self, values, sum(sizes)) if len(sizes) > 1 else None
        if count is None:
            count = sum(_update(self.filter(pk__in=chunk), **values) for chunk, _ in chunks())
        if not sizes:
            _update(self.none(), **values)  # it still refuses a wrong field
        for chunk, before in chunks():
            _follow(rows, chunk, before)
    self._result_cache = None
    return count


def _update_exactly(rows: QuerySet[Any], values: dict[str, Any], expected: int) -> int | None:
    """One `UPDATE`. It is undone if another transaction has changed which rows it matches."""
    with transaction.atomic(rows.db):
        if _update(rows, **values) == expected:
            return expected
        transaction.set_rollback(True, rows.db)
    return None


@wraps(_bulk_update)
def bulk_update(
    self: QuerySet[Any], objs: Iterable[Any], fields: Any, batch_size: Any = None
) -> int:
    if not issubclass(self.model, TimedFSM):
        return _bulk_update(self, objs, fields, batch_size)
    objs, fields, rows = list(objs), list(fields or ()), _all_rows(self)
    if not (objs and _has_timers(self.model, fields)):
        return _bulk_update(self, objs, fields, batch_size)
    outside = _in_bulk_update.set(self.model)
    try:
        with transaction.atomic(rows.db):
            count = sum(
                _bulk_update_chunk(self, chunk, fields, batch_size)
                for chunk in batches(objs, CHUNK)
            )
    finally:
        _in_bulk_update.reset(outside)
    for each in objs:
        each._fsm_remember(_rows.loaded_values(each, fields))
    return count


def _bulk_update_chunk(
    queryset: QuerySet[Any], objs: list[Any], fields: list[str], batch_size: Any
) -> int:
    rows = _all_rows(queryset)
    by_key = {rows.model._meta.pk.to_python(each.pk): each for each in objs}

    def refuse_stale(stored: _rows.Stored) -> None:
        if stored.pk in by_key:
            by_key[stored.pk]._fsm_refuse_if_stale(stored, fields)

    before = _read_before(rows, list(by_key), refuse_stale)
    count = _bulk_update(queryset, objs, fields, batch_size)
    moved = {key: each._fsm_transitioned.intersection(fields) for key, each in by_key.items()}
    _follow(rows, list(by_key), before, moved)
    return count


@wraps(_bulk_create)
def bulk_create(
    self: QuerySet[Any],
    objs: Iterable[Any],
    batch_size: Any = None,
    ignore_conflicts: bool = False,
    update_conflicts: bool = False,
    update_fields: Any = None,
    unique_fields: Any = None,
) -> list[Any]:
    options = batch_size, ignore_conflicts, update_conflicts, update_fields, unique_fields
    if not _has_timers(self.model):
        return _bulk_create(self, objs, *options)
    objs, rows, before = list(objs), _all_rows(self), _Before()
    with transaction.atomic(rows.db):
        replaced = _alike(rows, objs, unique_fields or ()) if update_conflicts else []
        for keys in batches(replaced, CHUNK):
            for model, values in _read_before(rows, keys).items():
                before.setdefault(model, {}).update(values)
        if ignore_conflicts:
            with _inserted_keys(rows) as inserted:
                created = _bulk_create(self, objs, *options)
        else:
            created = _bulk_create(self, objs, *options)
            inserted = [each.pk for each in objs]
        for keys in batches(dict.fromkeys([*replaced, *inserted]), CHUNK):
            _follow(rows, keys, before)
    for each in objs:
        each._fsm_remember(_rows.loaded_values(each))
    return created


def _alike(rows: QuerySet[Any], objs: list[Any], unique_fields: Collection[str]) -> list[Any]:
    """The keys of the rows that these may conflict with."""
    found: list[Any] = []
    for some in batches(objs, CHUNK) if unique_fields else ():
        alike = {
            f"{name}__in": {o.serializable_value(name) for o in some} for name in unique_fields
        }
        found += rows.filter(**alike).values_list("pk", flat=True)
    return found


@contextmanager
def _inserted_keys(rows: QuerySet[Any]) -> Iterator[list[Any]]:
    """With `ignore_conflicts`, Django does not ask the database which rows it has inserted."""
    connection, opts, keys = connections[rows.db], rows.model._meta, list[Any]()
    table = connection.ops.quote_name(opts.db_table)
    columns = ", ".join(connection.ops.quote_name(field.column) for field in opts.pk_fields)

    def returning(
        execute: Callable[..., Any], sql: str, params: Any, many: bool, context: Any
    ) -> Any:
        if not (sql.startswith("INSERT") and f"INTO {table} " in sql):
            return execute(sql, params, many, context)
        result = execute(f"{sql} RETURNING {columns}", params, many, context)
        keys.extend(key if len(key) > 1 else key[0] for key in context["cursor"].fetchall())
        return result

    with connection.execute_wrapper(returning):
        yield keys


def _has_timers(model: Any, written: Collection[str] | None = None) -> bool:
    """Whether a write to these fields, or to all, can change a timer."""
    return issubclass(model, TimedFSM) and any(
        written is None or field.name in written or field.attname in written
        for each in _family(model)
        if machine_of(each).timed
        for field in machine_of(each).guarded
    )


@cache
def _family(model: Any) -> list[Any]:
    """The model and all that extend its table. Each has the timers of the rows that end in it."""
    machine = machine_of(model)
    return [
        machine.model,
        *(each for link in machine.child_links() for each in _family(link.model)),
    ]


def _all_rows(queryset: Any) -> QuerySet[Any]:
    queryset._for_write = True
    return QuerySet(queryset.model._meta.concrete_model, using=queryset.db).order_by("pk")


def _owners(rows: QuerySet[Any], keys: list[Any]) -> Iterator[QuerySet[Any]]:
    """The rows with these keys, for each model of the family."""
    among: Any = keys
    if connections[rows.db].vendor == "postgresql" and all(type(key) is int for key in keys):
        among = RawSQL("SELECT unnest(%s::bigint[])", [keys])  # a parameter for each is slow
    for model in _family(cast(Any, rows.model)):
        name = "pk" if model is rows.model else rows.model._meta.pk.name
        yield _rows.without_children(
            QuerySet(model, using=rows.db).filter((f"{name}__in", among)).order_by()
        )


def _read_before(
    rows: QuerySet[Any], keys: list[Any], check: Callable[[_rows.Stored], None] = lambda _: None
) -> _Before:
    """Lock these rows, and read them. States are plain, since not every enum can be pickled."""
    before = _Before()
    for owners in _owners(rows, keys):
        machine, locked = machine_of(owners.model), _rows.locked(owners.order_by("pk"))
        dates = [each.date_key for each in machine.timed if each.date_key]
        found = before.setdefault(owners.model._meta.label, {})
        for stored in _rows.read(locked, whole=machine.has_date_functions, strict=False):
            check(stored)
            values = found[stored.pk] = {name: stored.values.get(name) for name in dates}
            for name in machine.fields:
                values[name] = plain_state(stored.values[name])
    return before


def _follow(
    rows: QuerySet[Any],
    keys: list[Any],
    before: _Before,
    transitioned: Mapping[Any, Collection[str]] = {},
) -> None:
    """Arm and cancel the timers of the rows with these keys."""
    for owners in _owners(rows, keys):
        model, machine = owners.model, machine_of(owners.model)
        whole = machine.has_functions or _asks_the_row(model)
        if not (found := list(_rows.read(owners, whole=whole, strict=True))):
            continue
        timers = manager_for(found[0].row or QuerySet(model, using=rows.db).get(pk=found[0].pk))
        scope_of, own_state = scope_maker(model, rows.db), cache(machine.own_state)
        scopes = [each.row.timer_scope if whole else scope_of(each.pk) for each in found]
        stored = _arming.StoredTimers(timers.filter(scope__in=scopes))
        changes = []
        for scope, (pk, after, row) in zip(scopes, found, strict=True):
            if old := before.get(model._meta.label, {}).get(pk):
                old = {**old, **{name: own_state(name, old[name]) for name in machine.fields}}
            moved = transitioned.get(pk, ())
            changes.append(_arming.Change(machine, scope, row, old, after, moved, stored))
        _carry_out(timers, changes)


def _asks_the_row(model: Any) -> bool:
    return (
        model.timer_caller_context is not _rows.TimedRow.timer_caller_context
        or model.timer_scope is not TimerHost.timer_scope
        or not isinstance(model.timer_delivery, str)
    )


def _carry_out(timers: Any, changes: list[_arming.Change]) -> None:
    """A statement for each event, whatever the number of rows."""
    now = store_for(timers.db).now()
    to_cancel, to_arm = defaultdict(list), defaultdict(list)
    alike: dict[
        tuple[Any, ...], Arming
    ] = {}  # with no function and no date, only the scope differs
    for change in changes:
        scope, row, values = change.scope, change.row, change.after
        try:
            for timed, arguments in change.plan():
                if not arguments:
                    to_cancel[timed.name].append(scope)
                    continue
                key = timed.name, values[timed.field]
                if (arming := alike.get(key)) is None:
                    timing = Timing(**_arming.not_negative(arguments))
                    data = _arming.timer_data(timed, values)
                    context = None if row is None else row.timer_caller_context()
                    arming = new_arming(scope, timing, now, data, context)
                    if row is None and not timed.date_key:
                        alike[key] = arming
                delivery = (change.machine.model if row is None else row).timer_delivery
                to_arm[timed.name, delivery].append(Arming(scope, *arming[1:]))
        except InvalidTimer as error:
            raise InvalidTimer(f"{error} (For {scope!r}.)") from None
    for event, scopes in to_cancel.items():
        timers.cancel_many(scopes, event)
    for (event, delivery), armings in to_arm.items():
        arm_each(timers, event, delivery, armings, once=False)
    if ended := [change.scope for change in changes if change.ends_the_row()]:
        _arming.cancel_suspended(timers.filter(scope__in=ended))
