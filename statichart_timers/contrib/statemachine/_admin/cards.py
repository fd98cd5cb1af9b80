"""What the page of a `ChartModel` row shows of its machine."""

from collections.abc import Collection, Iterable

from django.contrib.admin import AdminSite
from django.db.models import Q
from django.http import HttpRequest
from django.utils import timezone
from django.utils.safestring import mark_safe
from django.utils.translation import gettext_lazy

from ....models import TimerJob, TimerQuerySet
from ..._admin_internals import link_to_row, of_scope, timer_row
from ..._internals import (
    clock,
    from_now,
    local_time,
    printable,
    scope_starts_with,
)
from .._errors import ChartError
from .._interpreter.chart import State
from .._invocations.family import Wait, waits_of
from .._invocations.scopes import invocation_scope, split_invocation_scope
from .._model import ChartModel
from .._readers import read_chart
from .._storage.history import steps_of
from .picture import NoPicture, picture, shown_events, shown_transitions

MOST_STEPS = 50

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
_KINDS_OF_WAIT = {
    "function": gettext_lazy("function"),
    "child": gettext_lazy("child"),
    "timeout": gettext_lazy("timeout"),
    "each": gettext_lazy("each"),
    "undo": gettext_lazy("undo"),
}
_CAUSES = {
    "start": gettext_lazy("when it started"),
    "send": gettext_lazy("sent by the application"),
    "timer": gettext_lazy("from a timer"),
    "post": gettext_lazy("posted to it"),
    "invocation": gettext_lazy("from what it invoked"),
    "parent": gettext_lazy("ended by its parent"),
    "unexpected": gettext_lazy("posted to it, and discarded as unexpected"),
}


def machine_cards(
    request: HttpRequest, site: AdminSite, row: ChartModel, timers: TimerQuerySet, has_pages: bool
) -> dict[str, object]:
    """`timers` are all that this user may see. They link to their own pages if `has_pages`."""
    timer_site = site if has_pages else None
    return {
        "status": row.chart_status,
        "active": _names(row.chart_states.split()),
        "chart": _chart(row),
        "family": _family(request, site, row, timers, timer_site),
        "calls": _calls(row, timers, timer_site),
        "history": _history(row),
    }


def _names(names: Iterable[str]) -> list[str]:
    return [printable(name) for name in names]


def _chart(row: ChartModel) -> dict[str, object]:
    try:
        chart = read_chart(row.get_chart(), row.chart_trusted)
    except Exception as error:  # the page must open, so that the row can be put right
        return {"problem": printable(f"{type(error).__name__}: {error}")}
    active = set(row.chart_states.split())
    shown: dict[str, object] = {
        "states": _states(chart.root, active),
        "unknown": _names(sorted(active.difference(chart.states))),
    }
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
            "invokes": _names(each.label for each in state.invokes),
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


def _family(
    request: HttpRequest,
    site: AdminSite,
    row: ChartModel,
    timers: TimerQuerySet,
    timer_site: AdminSite | None,
) -> dict[str, object]:
    def relative(wait: Wait) -> dict[str, object]:
        """Of a row that this user may not see, only the scope is shown."""
        link = link_to_row(request, site, wait.scope, ChartModel)
        if link is None or link.row is None:
            return {"name": printable(wait.scope)}
        return {"name": link.name, "url": link.url, "active": _names(link.row.chart_states.split())}

    def with_timer(wait: Wait) -> dict[str, object]:
        own = Q(scope=wait.scope) if wait.kind == "timeout" else scope_starts_with(wait.scope)
        jobs, _has_more = of_scope(timers.filter(own, send_id=wait.send_id))
        return {
            "name": jobs and printable(jobs[0].event),
            "timer": jobs and timer_row(jobs[0], timer_site),
        }

    try:
        waits = waits_of(row)
    except ChartError as error:
        return {"problem": printable(str(error))}
    return {
        "parent": next((relative(each) for each in waits if each.kind == "parent"), None),
        "waits": [
            {"kind": _KINDS_OF_WAIT[each.kind], "state": printable(each.state)}
            | (relative(each) if each.kind == "child" else with_timer(each))
            for each in waits
            if each.kind != "parent"
        ],
    }


def _calls(row: ChartModel, timers: TimerQuerySet, site: AdminSite | None) -> dict[str, object]:
    """The timers of invoked functions, each of which has a scope of its own."""
    start = invocation_scope(row.timer_scope, "")
    own = timers.filter(scope_starts_with(start), kind__in=("invocation", "undo"))
    jobs, has_more = of_scope(own)

    def is_own(job: TimerJob) -> bool:  # another row's text key may start as this one's does
        return split_invocation_scope(job.scope)[0] == row.timer_scope

    return {"rows": [timer_row(job, site) for job in jobs if is_own(job)], "has_more": has_more}


def _history(row: ChartModel) -> dict[str, object] | None:
    if row.chart_history is None:
        return None
    try:
        steps = steps_of(row, last=MOST_STEPS + 1)
    except ChartError as error:
        return {"problem": printable(str(error))}
    now = clock.to_utc(timezone.now())
    return {
        "has_more": len(steps) > MOST_STEPS,
        "steps": [
            {
                "time": local_time(step.at),
                "ago": from_now(clock.to_utc(step.at) - now),
                "event": printable(step.event or ""),
                "exited": _names(step.exited),
                "entered": _names(step.entered),
                "cause": _CAUSES.get(step.cause, ""),
            }
            for step in steps[-MOST_STEPS:]
        ],
    }
