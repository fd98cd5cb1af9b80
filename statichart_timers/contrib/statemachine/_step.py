"""The life of a step: load the machine from its row, run it, and store it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar

from django.db import transaction
from django.utils import timezone

from ._interpreter.machine import Microstep
from ._interpreter.run import Run
from ._invocations.family import Birth, Family
from ._invocations.posted import offer_again
from ._readers import read_chart
from ._repair.moving import Move
from ._repair.slots import presume_ended
from ._storage import history
from ._storage.chart_data import read_columns
from ._storage.timers import carry_out, take_over
from ._storage.variables import Variables

_Result = TypeVar("_Result")


class Step(NamedTuple):
    run: Run
    family: Family


# The steps that are under way further up the stack, by database and scope.
_running: ContextVar[tuple[tuple[tuple[str, str], Step], ...]] = ContextVar("steps", default=())


def running_step(row: Any, database: str) -> Step | None:
    steps = _running.get()
    return dict(steps).get((database, row.timer_scope)) if steps else None


@contextmanager
def _as_running(step: Step, database: str) -> Iterator[None]:
    outside = _running.set((*_running.get(), ((database, step.family.scope), step)))
    try:
        yield
    finally:
        _running.reset(outside)


def take_step(
    row: Any,
    database: str,
    action: Callable[[Step], _Result],
    cause: history.Cause,
    caller_context: Any,
    birth: Birth | None = None,
    move_to: str | None = None,
) -> _Result:
    """`row` is a `ChartModel`, whose module imports this one. It is locked, in a transaction."""
    scope, before = row.timer_scope, row._machine_columns()
    stored = read_columns(scope, before)
    machine, family = stored.machine, Family(row, stored.machine)
    chart = read_chart(row.get_chart(), row.chart_trusted)
    if not machine.knows_ended:
        presume_ended(machine, chart, row._chart_owner_row().chart_invokes)
    move = Move(machine, chart, move_to)
    run = Run(chart, machine, family, row, row._no_callbacks)
    variables, step, timers = Variables(run, row), Step(run, family), family.timers

    # Timers on another database cannot commit with the row, but do roll back with it.
    with transaction.atomic(timers.db, savepoint=timers.db != database):
        with _as_running(step, database), row._watching_queries(database):
            if machine.status:
                run.rebuild()
                variables.restore(stored)
                run.interpreter.bind_new_data()
                move.carry_out(run, caller_context)
            else:
                with row._not_watching():
                    cause, machine.sends = "start", take_over(timers, scope)
                machine.parent, given, machine.left = birth or (None, {}, {})
                run.construct(caller_context, given, {})
                variables.note_names()
            result = action(step)
            if family.must_halt and run.running and row.pk is not None:
                machine.ended_by = machine.parent.scope if machine.parent else ""
                machine.parent = None  # it hears no more
                with run.step(caller_context):
                    run.interpreter.halt()
        if row.pk is None:  # a callback has deleted it
            return result

        offer_again(run)
        if machine.status == "done" != before.chart_status:
            family.end()
        if sorted(machine.states) != sorted(before.chart_states.split()) or cause == "start":
            machine.since = int(timezone.now().timestamp())
        variables.store(stored)
        after = stored.columns()
        carry_out(timers, scope, family.effects, row.timer_delivery)
        if family.must_halt:
            timers.filter(scope=scope).cancel_pending()
        elif machine.status == "done" != before.chart_status:
            # The others are discarded when they come due, which these never do.
            suspended = timers.filter(scope=scope, state="suspended")
            if suspended.exists():
                suspended.cancel_pending()
        history.record(row, run.interpreter.taken, cause)
        history.record(row, [Microstep(each, [], []) for each in run.unexpected], "unexpected")
        if after != before or row._edits():
            row._store_machine(database, after)
    return result
