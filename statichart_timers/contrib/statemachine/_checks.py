"""System checks of a `ChartModel`, so that a bad chart is found before its first row."""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Any

from django.core.checks import CheckMessage, Error, Warning
from statemachine import StateChart
from statemachine.exceptions import InvalidDefinition

from ._errors import ChartError
from ._interpreter.callbacks import groups_of
from ._interpreter.chart import Chart
from ._interpreter.machine import Machine
from ._interpreter.run import Run
from ._invocations.family import no_such_entry
from ._invocations.invocable import INVOCABLE, check_invocable
from ._invocations.posted import deferred_names
from ._readers import read_chart
from ._storage.history import kept_for
from ._storage.timers import Timers

_OPTIONS = (
    "chart",
    "get_chart",
    "chart_trusted",
    "chart_invokes",
    "chart_history",
    "chart_defer",
    "timer_delivery",
)


def check_model(model: Any, hidden: Collection[str]) -> Iterator[CheckMessage]:
    """`model` is a subclass of `ChartModel`, whose module imports this one."""
    if model.chart is not None or not model._has_chart_per_row():
        try:
            yield from _check_chart(model, model.chart, hidden, set())
        except (ChartError, InvalidDefinition) as error:
            yield Error(str(error), obj=model, id="statichart_timers.E101")
    if model.chart_history is not None:
        try:
            kept_for(model)
        except ChartError as error:
            yield Error(str(error), obj=model, id="statichart_timers.E103")
    concrete = model._meta.concrete_model or model
    changed = [name for name in _OPTIONS if getattr(model, name) != getattr(concrete, name, None)]
    if changed := changed + _callbacks_of_proxy(model, concrete):
        yield Error(
            f"This proxy changes {changed}, and timers are delivered to {concrete._meta.label}.",
            hint=f"Move that to {concrete.__name__}, whose get_chart() can choose the chart.",
            obj=model,
            id="statichart_timers.E102",
        )
    owner = model._meta.get_field("chart_data").model._meta.concrete_model
    if owner and owner is not model and not model._meta.proxy:
        yield Warning(
            f"Its machine is stored in the table of {owner._meta.label}, whose timers have "
            "another scope. A step taken through one model cannot cancel those of the other.",
            hint=f"Make {owner.__name__} abstract, or choose the chart in its get_chart().",
            obj=model,
            id="statichart_timers.W101",
        )


def _callbacks_of_proxy(model: Any, concrete: Any) -> list[str]:
    """A timer's step would not call them."""
    own = {name for each in model.__mro__ if each not in concrete.__mro__ for name in vars(each)}
    names = {name for name in own if name.startswith(("on_enter_", "on_exit_"))}
    with suppress(ChartError):  # it has a chart per row, or E101 says why
        for state in read_chart(model.chart, model.chart_trusted).states.values() if own else ():
            for group in groups_of(state):
                names.update(*(re.findall(r"\w+", spec.attr_name) for spec in group))
    return sorted(own & {*names, "prepare_event"})


def _check_chart(
    model: Any, source: object, hidden: Collection[str], seen: set[object]
) -> Iterator[CheckMessage]:
    """The files that a chart invokes are checked with it."""
    chart = read_chart(source, model.chart_trusted)
    if chart.declared.__init__ is StateChart.__init__:  # a custom one may need a real row
        Run(chart, Machine(), Timers(model._meta.label), model, hidden).rebuild()
    _check_entries(model, chart)
    for event in () if seen else deferred_names(model, chart):
        if not chart.knows_event(event):
            raise ChartError(f"chart_defer names {event!r}, and no transition takes that event.")
    for problem in chart.errors:
        yield Error(f"In {str(source)!r}, {problem}", obj=model, id="statichart_timers.E104")
    for problem in chart.warnings:
        yield Warning(f"In {str(source)!r}, {problem}", obj=model, id="statichart_timers.W102")
    seen.add(source)
    for path in chart.files:
        if path not in seen:
            yield from _check_chart(model, path, hidden, seen)


def _check_entries(model: Any, chart: Chart) -> None:
    for invoke in (each for state in chart.states.values() for each in state.invokes):
        what = model.chart_invokes.get(invoke.entry) if invoke.entry else invoke.what
        if invoke.entry and not isinstance(what, INVOCABLE):
            raise ChartError(no_such_entry(model, invoke.entry))
        check_invocable(what, chart)
