"""Giving stored timers new names. Each rename is one `UPDATE`, so no timer is loaded.

Migrations call these, perhaps before our own have all run, so they use no column but those of the
first migration, and `key_scope` if it is there.
"""

from collections.abc import Collection
from contextlib import AbstractContextManager
from functools import reduce
from operator import or_
from typing import Any

from django.core.management.base import CommandError
from django.db import connections
from django.db.models import Case, CharField, Exists, F, OuterRef, Q, QuerySet, Value, When
from django.db.models.functions import Coalesce, Concat, Left, Length, NullIf, Substr
from django.dispatch import Signal

from .._core.limits import MAX_NAME_LENGTH
from .._core.states import UNFINISHED
from .._store import STORES, first_scopes, store_for
from ..models import TimerJob, _tenancy
from ..models._marks import FreedScope, Mark
from ..models._scopes import scope_starts_with

_MOST_NAMED = 10
_TEXT: "CharField[str, str]" = CharField()

# For other tables that hold scopes. Each is sent in the rename's transaction, with `database`,
# `old` and `new`. The last two also have `starts`, which are how the hosts' scopes start.
scopes_moved = Signal()
event_renamed = Signal()
state_renamed = Signal()
# It also has the migration's `state`. `old` and `new` name no tenant: `shop.order:`.
model_renamed = Signal()


class RenameRefused(CommandError):
    """Nothing was changed. `migrate` shows this kind of error without a traceback."""


def has_timers(database: str, start: str) -> bool:
    """Whether any scope starts so. The timers' table need not exist."""
    timers = TimerJob.objects.using(database)
    return _has_table(database) and timers.filter(scope_starts_with(start)).exists()


def move_scopes(database: str, old: str, new: str) -> None:
    """Make the scopes that start with `old` start with `new`. Idempotency keys do not change."""
    if old != new:
        if has_any := has_timers(database, old):
            _move_timers(database, old, new)
        if _has_table(database, Mark._meta.db_table):
            marks = Mark.objects.using(database).filter(scope_starts_with(old))
            marks.update(scope=Left(_with_start(F("scope"), old, new), MAX_NAME_LENGTH))
            # A model's timers may all have been pruned. For a tenant, this runs at each new one.
            if has_any or old.endswith(":"):
                FreedScope.objects.using(database).create(start=old)
        scopes_moved.send(None, database=database, old=old, new=new)


def _move_timers(database: str, old: str, new: str) -> None:
    timers = TimerJob.objects.using(database)
    moving = timers.filter(scope_starts_with(old))
    what = f"Cannot move the timers of {old!r} to {new!r}"
    if len(new) > len(old):
        _refuse_any(
            moving.alias(length=Length("scope")).filter(
                length__gt=MAX_NAME_LENGTH - len(new) + len(old)
            ),
            f"{what}: these scopes would pass {MAX_NAME_LENGTH} characters",
        )
    counterparts = timers.filter(scope=_with_start(OuterRef("scope"), new, old))
    unfinished = Q(state__in=UNFINISHED)
    _refuse_any(
        timers.filter(scope_starts_with(new)).filter(
            Exists(counterparts.filter(ordinal=OuterRef("ordinal")))
            | (unfinished & Exists(counterparts.filter(unfinished, send_id=OuterRef("send_id"))))
            | (Q(state="executing") & Exists(counterparts.filter(state="executing")))
        ),
        f"{what}: they would collide with these, which have the same ordinal or send id",
    )
    store, new_scope = store_for(database), _with_start(F("scope"), old, new)
    if first_scopes.has_column(store):
        # It is null again once a rename has been reversed.
        first_scope = NullIf(Coalesce("key_scope", "scope", output_field=_TEXT), new_scope)
        moving.update(scope=new_scope, key_scope=first_scope)
    else:
        with _in_public_schema(database):
            first_scopes.put_aside(store, moving)
        moving.update(scope=new_scope)


def finish_moves(database: str) -> None:
    """Call it when `migrate` ends: see `first_scopes`."""
    if connections[database].vendor in STORES:
        with _in_public_schema(database):
            first_scopes.put_in_place(store_for(database))


def rename_event(database: str, starts: Collection[str], old: str, new: str) -> None:
    """Rename an event, and a send id that equals it, in the scopes that start so."""
    if old == new or not _has_table(database):
        return
    timers = TimerJob.objects.using(database)
    in_scopes = reduce(or_, map(scope_starts_with, starts))
    of_hosts = timers.filter(in_scopes)
    same_key = timers.filter(scope=OuterRef("scope"), event=old, send_id=old)
    _refuse_any(
        of_hosts.filter(send_id=new, state__in=UNFINISHED).filter(
            Exists(same_key.filter(state__in=UNFINISHED))
        ),
        f"Cannot rename the event {old!r} to {new!r}: its timers would collide with these, "
        "which have that send id already",
    )
    # A timer function may have the same name as the event.
    of_hosts.filter(event=old).exclude(send_id=f"function:{old}").update(
        event=new,
        send_id=Case(When(send_id=old, then=Value(new)), default="send_id", output_field=_TEXT),
    )
    if _has_table(database, Mark._meta.db_table):
        Mark.objects.using(database).filter(in_scopes, send_id=old).update(send_id=new)
    event_renamed.send(None, database=database, starts=starts, old=old, new=new)


def _has_table(database: str, table: str = TimerJob._meta.db_table) -> bool:
    """Routers are not asked, since in a tenant's schema they deny the table that it shares."""
    if connections[database].vendor not in STORES:
        return False
    with _in_public_schema(database):
        return first_scopes.has_table(store_for(database), table)


def _in_public_schema(database: str) -> AbstractContextManager[object]:
    return _tenancy.current.entered("", database)


def _with_start(scope: Any, old: str, new: str) -> Concat:
    return Concat(Value(new), Substr(scope, len(old) + 1), output_field=_TEXT)


def _refuse_any(timers: QuerySet[Any], problem: str) -> None:
    if count := timers.count():
        some = timers.order_by("id").values_list("id", "scope", "send_id", "state")[:_MOST_NAMED]
        lines = [
            f"  timer {pk}: {scope!r}, send id {send_id!r}, {state}"
            for pk, scope, send_id, state in some
        ]
        if count > _MOST_NAMED:
            lines.append(f"  and {count - _MOST_NAMED:,} more")
        advice = "No timer was changed. Cancel those that are pending, delete them, and try again."
        raise RenameRefused("\n".join([f"{problem}:", *lines, advice]))
