"""Pruning stored steps, and keeping them and stored calls in line with renames.

With django-tenants, the public schema and each tenant's may have a table of steps.
"""

import time
from collections.abc import Callable, Iterable
from typing import Any

from django.db import connections
from django.db.models import F, QuerySet, TextField, Value
from django.db.models.functions import Concat, Replace, Substr, Trim
from django.utils import timezone

from ..._internals import pruners, renaming, scope_starts_with, tenancy
from ..models._stored_call import StoredCall
from ..models._stored_step import StoredStep

_Steps = QuerySet[Any]
_TEXT: "TextField[str, str]" = TextField()

#: Seconds from the end of one round through the schemas to the start of the next.
REST = 600.0


class StepPruner:
    """Each call prunes one table, so that a thousand tenants do not hold up the timers."""

    def __init__(self, database: str) -> None:
        self._database = database
        self._schemas_left: list[str] = []
        self._next_round = 0.0

    def __call__(self, most: int) -> bool:
        """Delete up to `most` expired steps, and return whether there is more to do."""
        left = self._schemas_left
        if not left and time.monotonic() >= self._next_round:
            left += tenancy.current.prefixes(StoredStep)
        if left:
            # Taken off first, so that an error in one schema does not stop the others for ever.
            prefix = left.pop()
            if self._prune(prefix, most) == most:
                left.append(prefix)
            self._next_round = time.monotonic() + REST
        return bool(left)

    def _prune(self, prefix: str, most: int) -> int:
        with tenancy.current.entered(prefix, self._database):
            if not _has_table(self._database):
                return 0
            steps = StoredStep.objects.using(self._database)
            expired = steps.filter(expires_at__lte=timezone.now()).order_by("expires_at")
            # Read first: on SQLite, even a DELETE that finds nothing waits for the write lock.
            keys = list(expired.values_list("pk", flat=True)[:most])
            if keys:
                steps.filter(pk__in=keys).delete()
            return len(keys)


def connect() -> None:
    if StepPruner not in pruners:
        pruners.append(StepPruner)
    renaming.scopes_moved.connect(_move_scopes)
    renaming.model_renamed.connect(_move_children)
    renaming.event_renamed.connect(_rename_event)
    renaming.state_renamed.connect(_rename_state)


def _move_scopes(*, database: str, old: str, new: str, **_: Any) -> None:
    def move(steps: _Steps, as_stored: Callable[[str], str]) -> None:
        if as_stored(old) != as_stored(new):
            rest = Substr("scope", len(as_stored(old)) + 1)
            steps.update(scope=Concat(Value(as_stored(new)), rest, output_field=_TEXT))

    _change(database, [old], move)
    _change(database, [old], move, StoredCall)


def _move_children(*, database: str, old: str, new: str, **_: Any) -> None:
    if _has_table(database, StoredCall):
        moved = Concat(Value(new), Substr("child", len(old) + 1), output_field=_TEXT)
        StoredCall.objects.using(database).filter(child__startswith=old).update(child=moved)


def _rename_event(*, database: str, starts: Iterable[str], old: str, new: str, **_: Any) -> None:
    _change(database, starts, lambda steps, _: steps.filter(event=old).update(event=new))


def _rename_state(*, database: str, starts: Iterable[str], old: str, new: str, **_: Any) -> None:
    def rename(steps: _Steps, _: object) -> None:
        for column in "exited", "entered":
            # The spaces keep "open" from catching "reopened".
            padded = Concat(Value(" "), F(column), Value(" "), output_field=_TEXT)
            renamed = Replace(padded, Value(f" {old} "), Value(f" {new} "), output_field=_TEXT)
            steps.filter(**{f"{column}__contains": old}).update(**{column: Trim(renamed)})

    _change(database, starts, rename)


def _change(
    database: str,
    starts: Iterable[str],
    change: Callable[[_Steps, Callable[[str], str]], object],
    model: Any = StoredStep,
) -> None:
    """Call `change` for each table, with the steps whose scopes start so.

    It also gets a function that writes a scope as that table does.
    """
    for start in starts:
        for prefix in {"", tenancy.current.prefix_in(start)}:
            as_stored = tenancy.current.without_prefix if prefix else str
            with tenancy.current.entered(prefix, database):
                if _has_table(database, model):
                    steps = model.objects.using(database)
                    change(steps.filter(scope_starts_with(as_stored(start))), as_stored)


def _has_table(database: str, model: Any = StoredStep) -> bool:
    """In the current schema itself. A project's migration may run before ours."""
    return model._meta.db_table in connections[database].introspection.table_names()
