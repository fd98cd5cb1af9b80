"""System checks of a `ChartModel`, so that a bad chart is found before its first row."""

from collections.abc import Collection, Iterator
from typing import Any

from django.core.checks import CheckMessage, Error, Warning
from statemachine import StateChart
from statemachine.exceptions import InvalidDefinition

from statichart_timers import TimerFunction

from ._charts import ChartClass, chart_class
from ._child import Child
from ._engine import Progress
from ._errors import ChartError
from ._history import kept_for
from ._machine import Machine
from ._scxml import no_such_entry

_OPTIONS = (
    "chart",
    "get_chart",
    "chart_trusted",
    "chart_invokes",
    "chart_history",
    "timer_delivery",
)


def check_model(model: Any, per_row: bool, hidden: Collection[str]) -> Iterator[CheckMessage]:
    """`model` is a subclass of `ChartModel`, whose module imports this one."""
    if model.chart is not None or not per_row:
        try:
            chart = chart_class(model.chart, model.chart_trusted)
            if chart.__init__ is StateChart.__init__:  # a custom one may need a real row
                Machine(chart, model._meta.label, Progress(), model, hidden).build_only()
            _check_entries(model, chart)
        except (ChartError, InvalidDefinition) as error:
            yield Error(str(error), obj=model, id="statichart_timers.E101")
    if model.chart_history is not None:
        try:
            kept_for(model)
        except ChartError as error:
            yield Error(str(error), obj=model, id="statichart_timers.E103")
    concrete = model._meta.concrete_model or model
    if changed := [
        name for name in _OPTIONS if getattr(model, name) != getattr(concrete, name, None)
    ]:
        yield Error(
            f"This proxy changes {changed}, and timers are delivered to {concrete._meta.label}.",
            hint=f"Choose the chart in {concrete.__name__}.get_chart() instead.",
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


def _check_entries(model: Any, chart: ChartClass) -> None:
    for invokes in getattr(chart, "_invokes", {}).values():
        for name in filter(None, (invoke.python_name for invoke in invokes)):
            if isinstance(entry := model.chart_invokes.get(name), Child):
                entry._model_class()
            elif not isinstance(entry, TimerFunction):
                raise ChartError(no_such_entry(model, name))
