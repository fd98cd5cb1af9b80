"""Finding the class behind a `chart`, and refusing one that cannot be stored."""

from collections import Counter
from collections.abc import Collection
from functools import lru_cache
from os import PathLike
from pathlib import Path
from typing import Any

from statemachine import Event, StateChart
from statemachine.graph import iterate_states
from statemachine.io.interpreter import Interpreter

from statichart_timers import TimerFunction

from ._delays import python_delay
from ._errors import ChartError
from ._invokers import handlers_of
from ._scxml import InlineChart, ScxmlChart, load_scxml

ChartClass = type[StateChart[Any]]
Chart = ChartClass | PathLike[str] | str | InlineChart


def chart_class(chart: object, trusted: bool) -> ChartClass:
    if isinstance(chart, InlineChart):
        return _prepared(load_scxml(chart, bool(trusted)))
    if isinstance(chart, PathLike | str):
        return _prepared(load_scxml(Path(chart), bool(trusted)))
    if isinstance(chart, type) and issubclass(chart, StateChart) and chart.states:
        return _prepared(chart)
    raise ChartError(
        f"The chart is {chart!r}. It must be a StateChart class with states, or the Path of an "
        "SCXML file."
    )


def is_scxml(chart: ChartClass) -> bool:
    return issubclass(chart, ScxmlChart)


@lru_cache(maxsize=256)
def has_invocations(chart: ChartClass) -> bool:
    if issubclass(chart, ScxmlChart):
        return bool(chart._invokes)
    states = iterate_states(chart.states)
    return any(not spec.is_convention for state in states for spec in state.invoke)


def moved_states(chart: ChartClass, active: Collection[str]) -> list[str]:
    """Those of the active states whose parent or children are not active, though they must be."""
    moved = []
    for state in chart.states_map.values():
        if state.id in active:
            children = [child.id in active for child in state.states] or [True]
            complete = all(children) if state.parallel else any(children)
            if not complete or (state.parent and state.parent.id not in active):
                moved.append(state.id)
    return moved


def refuse_unstorable_callbacks(machine: StateChart[Any], has_row: bool) -> None:
    """Callbacks are looked up on the model and on listeners too, so this takes a machine."""
    for state in iterate_states(machine.states):
        invokes = handlers_of(machine, state) or state.id in getattr(machine, "_invokes", ())
        if invokes and not has_row:
            raise ChartError(
                f"State {state.id!r} of {machine.name} has an invoke or a timeout(), which only "
                "the chart of a ChartModel can have."
            )
    for callbacks in machine._callbacks._registry.values():
        for callback in callbacks:
            if callback._iscoro and not isinstance(callback.meta.func, TimerFunction):
                raise ChartError(
                    f"The callback {str(callback)!r} of {machine.name} is async, and a step runs "
                    "inside one database transaction. Make it a plain function."
                )


@lru_cache(maxsize=256)
def _prepared(chart: ChartClass) -> ChartClass:
    if isinstance(getattr(getattr(chart, "prepare_event", None), "__self__", None), Interpreter):
        raise ChartError(
            f"{chart.name} comes from python-statemachine's loader, whose machines share one "
            "datamodel set-up. Give the Path of the SCXML file instead."
        )
    for state_id, count in Counter(state.id for state in iterate_states(chart.states)).items():
        if count > 1 or not state_id.isprintable() or state_id.split() != [state_id]:
            raise ChartError(
                f"{chart.name} has {count} state(s) with the id {state_id!r}. States are stored "
                "by id, so each needs one of its own, with no spaces."
            )
    for base in chart.__mro__:
        for event in vars(base).values():
            if isinstance(event, Event) and event.delay:
                # The library does arithmetic on it before the engine sees it.
                event.delay = python_delay(event.delay, event)
    return chart
