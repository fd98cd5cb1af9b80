"""What a fired timer does to its row, which `ModelDelivery` has locked."""

from collections.abc import Callable
from typing import Any

from django.db import InterfaceError, OperationalError, router, transaction
from django_fsm.signals import post_transition

from ... import Delivered, Discarded, Event, Snooze, current_timer
from .._internals import Skipped, as_answer, logger, note_error_state, refusal, report_error
from . import _arming, _rows
from ._machine import Machine, TimedTransition, Values, machine_of, plain_state
from ._rows import TimedRow
from ._transitions import taking


def deliver(row: TimedRow, event: Event) -> Delivered | Discarded | Snooze | None:
    """Take the transition, unless an unseen write, such as raw SQL, has changed the row."""
    if answer := pass_to_child(row, event, lambda child: child.on_timer(event)):
        return answer
    if discarded := discard_if_moved_on(row, event):
        return discarded
    machine, values = machine_of(type(row)), _rows.loaded_values(row)
    timed = machine.timed_in(values).get(event.name)
    if timed is None:
        field = machine.named(event.name)[0].field
        raise LookupError(
            f"{row.timer_scope} is in {field} {plain_state(values[field])!r}, from which "
            f"{event.name!r} is not timed. If that state was renamed, migrate the rows, and this "
            "timer will fire. If the timeout was removed, cancel the timer."
        )
    values = timed.with_date(row, values)
    if timed.date_key and values[timed.date_key] is None:
        return Discarded("no date")
    if not _is_too_soon(machine, timed, values, event):
        return _take(row, timed)
    if arguments := timed.arguments(row, values):
        _arming.arm(row, timed, values, **arguments)
    return Discarded("superseded")


def pass_to_child(
    row: TimedRow, event: Event, receive: Callable[[Any], object]
) -> Delivered | Discarded | Snooze | None:
    """For a timer that was armed through a parent model. `None` if the row has no child."""
    if (child := _rows.most_derived(row, _database_of(row))) is row:
        return None
    if child.timers.all().pending().filter(scope=child.timer_scope, send_id=event.name).exists():
        return Discarded("superseded")  # release 1.1.0 could store one for each model
    return refusal(child) or as_answer(receive(child))


def discard_if_moved_on(row: TimedRow, event: Event) -> Discarded | None:
    """The answer for a timer whose row has left the method's sources."""
    machine, values = machine_of(type(row)), _rows.loaded_values(row)
    if event.name in machine.timed_in(values):
        return None
    field = machine.named(event.name)[0].field
    state = values[field]
    if state != _state_armed_in(event, machine, field, state) and state in machine.states(field):
        return Discarded(str(plain_state(state)) or "blank")
    return None


def save(row: TimedRow) -> None:
    if row.pk is None:  # the method has deleted the row
        return
    # With django-safedelete, a plain save() would undo a delete() that the method has called.
    options: dict[str, Any] = {"keep_deleted": True} if hasattr(row, "_safedelete_policy") else {}
    row.save(using=_database_of(row), **options)


def _database_of(row: TimedRow) -> str:
    return row._state.db or router.db_for_write(type(row))


def _is_too_soon(machine: Machine, timed: TimedTransition, values: Values, event: Event) -> bool:
    job = current_timer()
    if timed.date_key:
        date = values[timed.date_key]
        moved = date != _arming.armed_with(event.data).get("at")
        # Compare with the timer's due time and not with now, so that an operator can make it due.
        return moved and job is not None and date > job.due_at
    state = values[timed.field]
    armed_in = _state_armed_in(event, machine, timed.field, state)
    old = next((t for t in machine.named(timed.name) if machine.applies(t, armed_in)), None)
    if state == armed_in or old is None:  # with no `old`, the state was only renamed
        return False
    # The row has moved between two sources. A delay starts again, and a series runs on.
    return not (job and job.rule and timed.shares_declaration(old))


def _state_armed_in(event: Event, machine: Machine, field: str, current: Any) -> Any:
    """The timer stores a plain value. Return the model's own state for it, such as a member."""
    stored = _arming.armed_with(event.data).get("state", plain_state(current))
    if stored == plain_state(current):
        return current
    return machine.own_state(field, stored)


def _take(row: TimedRow, timed: TimedTransition) -> Discarded | Snooze | None:
    if not all(condition(row) for condition in timed.transition.conditions):
        return Skipped("conditions not met")
    database = _database_of(row)
    try:
        with transaction.atomic(database), taking(row, timed.name):
            result = as_answer(getattr(row, timed.name)())
            if isinstance(result, Discarded | Snooze):
                transaction.set_rollback(True, database)
                return result
    except (OperationalError, InterfaceError):
        raise  # a deadlock or a lost connection is not the method's fault, so retry it
    except Exception as error:
        if not _goes_to_on_error(row, timed, error):
            raise
        message = "%r of %r went to its on_error state."
        if job := current_timer():
            report_error(job, error, message, timed.name, row.timer_scope)
            note_error_state(job, error, plain_state(timed.transition.on_error))
        else:  # the host has called `on_timer` itself
            logger.exception(message, timed.name, row.timer_scope)
        # The method's writes are undone, so what it changed in memory must go as well.
        row = _rows.stored(row, database).get()
        _enter_error_state(row, timed, error)
    save(row)
    return None


def _goes_to_on_error(row: TimedRow, timed: TimedTransition, error: Exception) -> bool:
    on_error, retry = timed.transition.on_error, machine_of(type(row)).retry_of(timed.name)
    if not on_error or _rows.loaded_values(row)[timed.field] != on_error:
        return False
    return retry is None or retry.gives_up_on(error)


def _enter_error_state(row: TimedRow, timed: TimedTransition, error: Exception) -> None:
    field, target = machine_of(type(row)).fields[timed.field], timed.transition.on_error
    assert target is not None
    source = field.get_state(row)
    field.set_proxy(row, target)
    field.set_state(row, target)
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
