"""What a fired timer does to its row, which `ModelDelivery` has locked."""

from typing import Any

from django.db import InterfaceError, OperationalError, router, transaction
from django_fsm.signals import post_transition

from ... import Discarded, Event, Snooze, current_timer
from .._internals import logger
from . import _arming, _rows
from ._machine import Machine, TimedTransition, machine_of, plain_state
from ._rows import TimedRow


def deliver(row: TimedRow, event: Event) -> Discarded | Snooze | None:
    """Take the transition, unless an `update()`, which cancels nothing, has changed the row."""
    machine = machine_of(type(row))
    database = row._state.db or router.db_for_write(type(row))
    if _rows.most_derived(row, database) is not row:
        return Discarded("superseded")
    declared = machine.named(event.name)
    values, field = _rows.loaded_values(row), declared[0].field
    state = values[field]
    armed_in = _state_armed_in(event, machine, field, state)
    timed = machine.timed_in(values).get(event.name)
    if timed is None:
        if state != armed_in and state in machine.states(field):
            return Discarded(str(plain_state(state)) or "blank")
        raise LookupError(
            f"{row.timer_scope} is in {field} {plain_state(state)!r}, from which {event.name!r} is "
            "not timed. If that state was renamed, migrate the rows, and this timer will fire. "
            "If the timeout was removed, cancel the timer."
        )
    if timed.date_field:
        job, date = current_timer(), values[timed.date_field]
        if date is None:
            return Discarded("no date")
        # Compare with the timer's due time and not with now, so that an operator can make it due.
        too_soon = job is not None and date > job.due_at
    else:
        # If the row has moved between two sources, the delay starts again. If the state that it
        # was armed in is no longer a source, that state was renamed, and the delay is over.
        too_soon = state != armed_in and any(machine.applies(each, armed_in) for each in declared)
    if not too_soon:
        return _take(row, timed, database)
    if deadline := timed.deadline(row, values):
        _arming.arm(row, timed, values, **deadline)
    return Discarded("superseded")


def _state_armed_in(event: Event, machine: Machine, field: str, current: Any) -> Any:
    """The timer stores a plain value. Return the model's own state for it, such as a member."""
    stored = _arming.armed_with(event.data).get("state", plain_state(current))
    if stored == plain_state(current):
        return current
    return next((state for state in machine.states(field) if plain_state(state) == stored), stored)


def _take(row: TimedRow, timed: TimedTransition, database: str) -> Discarded | Snooze | None:
    if not all(condition(row) for condition in timed.transition.conditions):
        return Discarded("conditions not met")
    try:
        with transaction.atomic(database):
            result = getattr(row, timed.name)()
            if isinstance(result, Discarded | Snooze):
                transaction.set_rollback(True, database)
                return result
    except (OperationalError, InterfaceError):
        raise  # a deadlock or a lost connection is not the method's fault, so retry it
    except Exception as error:
        on_error = timed.transition.on_error
        if not on_error or _rows.loaded_values(row)[timed.field] != on_error:
            raise
        logger.exception("%r of %r went to its on_error state.", timed.name, row.timer_scope)
        # The method's writes are undone, so what it changed in memory must go as well.
        row = _rows.stored(row, database).get()
        _enter_error_state(row, timed, error)
    _save(row, database)
    return None


def _save(row: TimedRow, database: str) -> None:
    if row.pk is None:  # the method has deleted the row
        return
    # With django-safedelete, a plain save() would undo a delete() that the method has called.
    options: dict[str, Any] = {"keep_deleted": True} if hasattr(row, "_safedelete_policy") else {}
    row.save(using=database, **options)


def _enter_error_state(row: TimedRow, timed: TimedTransition, error: Exception) -> None:
    field, target = machine_of(type(row)).fields[timed.field], timed.transition.on_error
    assert target is not None
    source = field.get_state(row)
    field.set_proxy(row, target)
    field.set_state(row, target)
    # Send it again: what receivers wrote the first time, such as an audit log, was rolled back.
    post_transition.send(
        type(row),
        instance=row,
        name=timed.name,
        field=field,
        source=source,
        target=target,
        exception=error,
        method_args=(),
        method_kwargs={},
    )
