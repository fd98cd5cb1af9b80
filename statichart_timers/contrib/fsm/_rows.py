"""Reading and locking the rows of a `TimedFSM` model."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

from django.db import connections, models
from django.db.models import Exists, OuterRef

from ...models import TimerHost
from ._machine import Values, machine_of

# This is a mixin and not an abstract model, so it adds no `Meta` and can go before any base class.
if TYPE_CHECKING:
    _Model = models.Model
else:
    _Model = object


class TimedRow(TimerHost, _Model):
    """The base class of `TimedFSM`: what arming and delivery need from a row."""

    def timer_caller_context(self) -> Any:
        """Override this to give a `caller_context` to the timers that a save arms."""
        return None


class Stored(NamedTuple):
    """A row as the database has it."""

    pk: Any
    values: Values
    row: Any  # `None` unless it was read whole


def stored(row: models.Model, database: str) -> models.QuerySet[Any]:
    """A queryset of this one row, even if the default manager hides it."""
    return type(row)._base_manager.using(database).filter(pk=row.pk).order_by()


def locked(rows: models.QuerySet[Any]) -> models.QuerySet[Any]:
    """Take the lock that `ModelDelivery` takes."""
    return rows.select_for_update(no_key=connections[rows.db].features.has_select_for_no_key_update)


def read(rows: models.QuerySet[Any], *, whole: bool, strict: bool) -> Iterator[Stored]:
    """What the timers of each row depend on. `whole` also loads the rows, and asks their dates.

    Unless `strict`, an `"at"` function that raises gives no date, so that a save can still correct
    such a row.
    """
    machine = machine_of(rows.model)
    if not whole:
        names = [field.name for field in machine.watched]
        for pk, *columns in rows.values_list("pk", *names):
            yield Stored(pk, dict(zip(names, columns, strict=True)), None)
        return
    for row in rows:
        yield Stored(row.pk, with_dates(row, strict=strict), row)


def with_dates(row: models.Model, *, strict: bool) -> Values:
    values = loaded_values(row)
    for timed in machine_of(type(row)).timed_in(values).values():
        with suppress(*(() if strict else (Exception,))):
            values = timed.with_date(row, values)
    return values


def loaded_values(row: models.Model, among: Collection[str] | None = None) -> Values:
    """The fields that the row's timers depend on, from memory. Deferred ones are left out."""
    return {
        field.name: row.__dict__[field.attname]
        for field in machine_of(type(row)).guarded
        if field.attname in row.__dict__
        and (among is None or field.name in among or field.attname in among)
    }


def most_derived(row: TimedRow, database: str) -> TimedRow:
    """The row's last child under multi-table inheritance, or the row itself.

    Each table gives the row another scope, and a save arms its timers in the last child's.
    """
    for link in machine_of(type(row)).child_links():
        key = getattr(row, link.target_field.attname)
        if child := link.model._base_manager.using(database).filter(**{link.name: key}).first():
            return most_derived(child, database)
    return row


def without_children(rows: models.QuerySet[Any]) -> models.QuerySet[Any]:
    """The rows that are their own `most_derived`."""
    for link in machine_of(rows.model).child_links():
        child = link.model._base_manager.filter((link.name, OuterRef(link.target_field.name)))
        rows = rows.filter(~Exists(child))
    return rows
