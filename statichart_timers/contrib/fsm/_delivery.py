"""What a fired timer does to its row, which `ModelDelivery` has locked."""

import logging
from typing import TYPE_CHECKING

from django.db import InterfaceError, OperationalError, router, transaction
from django_fsm.signals import post_transition

from ... import Discarded, Event, Snooze, current_timer
from . import _rows
from ._machine import Timed, machine_of

if TYPE_CHECKING:
    from ._model import TimedFSM

logger = logging.getLogger("statichart_timers")


def deliver(row: "TimedFSM", event: Event) -> Discarded | Snooze | None:
    """Take the transition, unless an `update()`, which cancels nothing, has changed the row."""
    machine = machine_of(type(row))
    database = row._state.db or router.db_for_write(type(row))
    if _rows.most_derived(row, database) is not row:
        return Discarded("superseded")
    declared = [each for each in machine.timed if each.name == event.name]
    values, field = _rows.loaded_values(row), declared[0].field
    state = values[field]
    armed_in = _rows.armed_in(event.data, default=state)
    timed = machine.timed_in(values).get(event.name)
    if timed is None:
        if state != armed_in and machine.declares(field, state):
            return Discarded(str(state) or "blank")
        raise LookupError(
            f"{row.timer_scope} is in {field} {state!r}, from which {event.name!r} is not "
            "timed. If that state was renamed, migrate the rows, and this timer will fire. "
            "If the timeout was removed, cancel the timer."
        )
    if timed.date_field:
        job, date = current_timer(), values[timed.date_field]
        if date is None:
            return Discarded("no date")
        # Compared with the deadline and not the time, so that an operator can make it due.
        too_soon = job is not None and date > job.due_at
    else:
        # Another state with this timeout is a new visit. A renamed state is the same one.
        too_soon = state != armed_in and any(machine.applies(each, armed_in) for each in declared)
    if not too_soon:
        return _take(row, timed, database)
    if deadline := timed.deadline(row, values):
        _rows.arm(row, timed, values, **deadline)
    return Discarded("superseded")


def _take(row: "TimedFSM", timed: Timed, database: str) -> Discarded | Snooze | None:
    if not all(condition(row) for condition in timed.transition.conditions):
        return Discarded("conditions not met")
    try:
        with transaction.atomic(database):
            result = getattr(row, timed.name)()
            if isinstance(result, Discarded | Snooze):
                transaction.set_rollback(True, database)
                return result
    except (OperationalError, InterfaceError):
        raise  # a deadlock or a lost connection says nothing about the machine, so it is retried
    except Exception as error:
        on_error = timed.transition.on_error
        if not on_error or _rows.loaded_values(row)[timed.field] != on_error:
            raise
        logger.exception("%r of %r went to its on_error state.", timed.name, row.timer_scope)
        # The method's writes are undone, so what it changed in memory must go as well.
        row = _rows.stored(row, database).get()
        _enter_error_state(row, timed, error)
    if row.pk is not None:  # or else the method has deleted the row
        row.save(using=database)
    return None


def _enter_error_state(row: "TimedFSM", timed: Timed, error: Exception) -> None:
    field, target = machine_of(type(row)).fields[timed.field], timed.transition.on_error
    assert target is not None
    source = field.get_state(row)
    field.set_proxy(row, target)
    field.set_state(row, target)
    # What receivers wrote the first time, such as an audit log, was undone with the method.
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
