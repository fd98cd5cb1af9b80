"""Reading and locking the rows of a `TimedFSM` model."""

from collections.abc import Collection
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from django.db import connections, models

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


def stored(row: models.Model, database: str) -> models.QuerySet[Any]:
    """A queryset of this one row, even if the default manager hides it."""
    return type(row)._base_manager.using(database).filter(pk=row.pk).order_by()


def locked(rows: models.QuerySet[Any]) -> models.QuerySet[Any]:
    """Take the lock that `ModelDelivery` takes."""
    return rows.select_for_update(no_key=connections[rows.db].features.has_select_for_no_key_update)


def stored_values(row: models.Model, database: str) -> Values | None:
    """Lock the row, and read the fields that its timers depend on. `None` if it is not stored."""
    if row.pk is None:
        return None
    names = [field.name for field in machine_of(type(row)).watched]
    return next(iter(locked(stored(row, database)).values(*names)), None)


def with_dates(row: models.Model, database: str, values: Values, *, strict: bool) -> Values:
    """Add the dates that `"at"` functions give for the row as it is stored.

    The instance may hold expressions, or edits that `update_fields` leaves unsaved. Unless
    `strict`, a function that raises gives no date, so that a save can still correct such a row.
    """
    timed = machine_of(type(row)).timed_in(values).values()
    if functions := [each for each in timed if each.has_date_function]:
        stored_row = stored(row, database).get()
        for each in functions:
            with suppress(*(() if strict else (Exception,))):
                values = each.with_date(stored_row, values)
    return values


def loaded_values(row: models.Model, among: Collection[str] | None = None) -> Values:
    """The fields that the row's timers depend on, from memory. Deferred ones are left out."""
    return {
        field.name: row.__dict__[field.attname]
        for field in machine_of(type(row)).watched
        if field.attname in row.__dict__
        and (among is None or field.name in among or field.attname in among)
    }


def most_derived(row: TimedRow, database: str) -> TimedRow:
    """The row's last child under multi-table inheritance, or the row itself.

    Each table gives the row another scope, and its timers are kept in the last child's.
    """
    for link in machine_of(type(row)).child_links():
        key = getattr(row, link.target_field.attname)
        if child := link.model._base_manager.using(database).filter(**{link.name: key}).first():
            return most_derived(child, database)
    return row
