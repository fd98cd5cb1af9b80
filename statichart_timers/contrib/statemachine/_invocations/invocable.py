"""What a row's chart can name: in `State(invoke=...)`, or in the model's `chart_invokes`."""

from typing import Any

from django.apps import apps

from statichart_timers import TimerFunction

from .._errors import ChartError
from .._interpreter.chart import Chart
from ..apps import TimerChartsConfig
from .child import Child
from .each import Each
from .undo import Undo

Invocable = TimerFunction[Any] | Child | Each | Undo
INVOCABLE = (TimerFunction, Child, Each, Undo)


def check_invocable(what: object, chart: Chart) -> None:
    """Raise `ChartError` if it cannot run in this chart and this project."""
    if isinstance(what, Each | Undo) and not apps.is_installed(app := TimerChartsConfig.name):
        raise ChartError(f"{what!r} in {chart.name} needs {app!r} in INSTALLED_APPS.")
    if isinstance(what, Each):
        check_invocable(what._what, chart)
    elif isinstance(what, Undo):
        what._check(chart)
    elif isinstance(what, Child):
        what._model_class()


def can_undo(chart: Chart, model: Any) -> bool:
    written = (each.what for state in chart.states.values() for each in state.invokes)
    named = model.chart_invokes.values() if chart.datamodel else ()
    return any(isinstance(each, Undo) for each in (*written, *named))
