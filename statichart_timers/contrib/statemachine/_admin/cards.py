"""What stands below a workflow's form: its chart, its history and its functions' timers."""

from collections.abc import Collection, Iterable

from django.contrib.admin import AdminSite
from django.http import HttpRequest
from django.utils.safestring import mark_safe
from django.utils.translation import gettext_lazy

from ..._admin_internals import of_scope, timer_row, visible_timers
from ..._internals import of_rows, printable
from .._interpreter.chart import State
from .._model import ChartModel
from .._readers import read_chart
from .picture import NoPicture, picture, shown_events, shown_invoke, shown_transitions
from .timeline import timeline
from .workflow import problem_in_words

_CALLS = ("invocation", "undo")
_NO_PICTURE = {
    "no graphviz": gettext_lazy("Install Graphviz on this server to see the chart as a picture."),
    "too large": gettext_lazy("The chart has too many states for a picture."),
    "failed": gettext_lazy("Graphviz could not draw the chart."),
}
_KINDS_OF_STATE = {
    "final": gettext_lazy("final"),
    "parallel": gettext_lazy("parallel"),
    "history": gettext_lazy("history"),
    "deep history": gettext_lazy("deep history"),
}


def machine_cards(request: HttpRequest, site: AdminSite, row: ChartModel) -> dict[str, object]:
    return {
        "chart": _chart(row),
        "history": timeline(request, row),
        "calls": _calls(request, site, row),
    }


def _names(names: Iterable[str]) -> list[str]:
    return [printable(name) for name in names]


def _chart(row: ChartModel) -> dict[str, object]:
    try:
        chart = read_chart(row.get_chart(), row.chart_trusted)
    except Exception as error:  # the page must open, so that the row can be put right
        return {"problem": problem_in_words(error)}
    active = set(row.chart_states.split())
    shown: dict[str, object] = {"states": _states(chart.root, active)}
    try:
        return shown | {"picture": mark_safe(picture(chart, active))}
    except NoPicture as error:
        return shown | {"no_picture": _NO_PICTURE[error.reason]}


def _states(parent: State, active: Collection[str]) -> list[dict[str, object]]:
    return [
        {
            "id": printable(state.id),
            "kind": _KINDS_OF_STATE.get(state.kind),
            "is_active": state.id in active,
            "invokes": _names(map(shown_invoke, state.invokes)),
            "arrows": [
                {
                    "events": _names(shown_events(arrow)),
                    "guards": _names(arrow.guards),
                    "targets": _names(each.id for each in arrow.targets),
                }
                for arrow in shown_transitions(state)
            ],
            "children": _states(state, active),
        }
        for state in (*parent.children, *parent.history)
    ]


def _calls(request: HttpRequest, site: AdminSite, row: ChartModel) -> dict[str, object]:
    """The timers of invoked functions and of undos, each of which has a scope of its own."""
    timers, has_pages = visible_timers(request, site, row)
    jobs, has_more = of_scope(timers.filter(of_rows([row.timer_scope]), kind__in=_CALLS))
    rows = [timer_row(job, site if has_pages else None) for job in jobs]
    return {"rows": rows, "has_more": has_more}
