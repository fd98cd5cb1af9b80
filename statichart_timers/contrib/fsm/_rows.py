"""Stored rows, and the timers that follow from them."""

from collections.abc import Collection
from typing import TYPE_CHECKING, Any

from django.db import connections, models

from ... import current_timer
from ...models import TimerJob
from ._machine import Timed, Values, machine_of

if TYPE_CHECKING:
    from ._model import TimedFSM


def stored(row: models.Model, database: str) -> models.QuerySet[Any]:
    return type(row)._base_manager.using(database).filter(pk=row.pk).order_by()


def locked(rows: models.QuerySet[Any]) -> models.QuerySet[Any]:
    """Take the lock that `ModelDelivery` takes."""
    return rows.select_for_update(no_key=connections[rows.db].features.has_select_for_no_key_update)


def stored_values(row: models.Model, database: str) -> Values | None:
    """Lock the row, and read what its timers depend on. `None` if it is not stored."""
    if row.pk is None:
        return None
    names = [field.name for field in machine_of(type(row)).watched]
    return next(iter(locked(stored(row, database)).values(*names)), None)


def loaded_values(row: models.Model, among: Collection[str] | None = None) -> Values:
    """The same from memory, without the fields that are deferred."""
    return {
        field.name: row.__dict__[field.attname]
        for field in machine_of(type(row)).watched
        if field.attname in row.__dict__
        and (among is None or field.name in among or field.attname in among)
    }


def most_derived(row: "TimedFSM", database: str) -> "TimedFSM":
    """Under multi-table inheritance a row has several scopes. Its timers are in the last one's."""
    for link in machine_of(type(row)).child_links():
        key = getattr(row, link.target_field.attname)
        if child := link.model._base_manager.using(database).filter(**{link.name: key}).first():
            return most_derived(child, database)
    return row


def arm(row: "TimedFSM", timed: Timed, values: Values, **how: Any) -> TimerJob:
    return row.timers.arm(
        timed.name,
        data={"version": 1, "state": values[timed.field]},
        caller_context=row.timer_caller_context(),
        delivery=row.timer_delivery,
        **how,
    )


def armed_in(data: Any, default: Any) -> Any:
    """The state that a timer was armed in. One that the host armed by hand does not say."""
    return data["state"] if isinstance(data, dict) and data.get("version") == 1 else default


def follow(row: "TimedFSM", before: Values | None, after: Values, left: frozenset[str]) -> None:
    """Arm and cancel for one save. `left` names the state fields that took a transition."""
    machine = machine_of(type(row))
    running = machine.timed_in(before) if before else {}
    for name, timed in machine.timed_in(after).items():
        if before and name in running and not _restarts(row, timed, before, after, left):
            del running[name]
        elif deadline := timed.deadline(row, after):
            arm(row, timed, after, **deadline)
            running.pop(name, None)
    for name in running:
        row.timers.cancel(name)


def _restarts(
    row: "TimedFSM", timed: Timed, before: Values, after: Values, left: frozenset[str]
) -> bool:
    moved_on = before[timed.field] != after[timed.field]
    if timed.date_field:
        date, job = after[timed.date_field], current_timer()
        if date != before[timed.date_field]:
            return True
        # Timers that lead back to their own state, and arm each other or themselves for a date
        # that has passed, would fire without end.
        if job and job.scope == row.timer_scope and (job.send_id == timed.name or not moved_on):
            return bool(date and date > job.due_at)
    return moved_on or timed.field in left
