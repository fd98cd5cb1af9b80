"""A page of a machine's history: its steps, and how each of its functions and undos ended."""

import re
from typing import Any

from django.http import HttpRequest
from django.utils import timezone
from django.utils.translation import gettext, gettext_lazy

from ..._internals import clock, from_now, local_time, printable, short_name
from .._errors import ChartError
from .._model import ChartModel
from .._storage.history import entries_of

PER_PAGE = 25

_VISIT = re.compile(r"(?<=.)\.[0-9a-f]{16}$")
_CAUSES = {
    "start": gettext_lazy("when it started"),
    "send": gettext_lazy("sent to it"),
    "timer": gettext_lazy("from a timer"),
    "post": gettext_lazy("posted to it"),
    "invocation": gettext_lazy("from what it invoked"),
    "parent": gettext_lazy("ended by its parent"),
    "unexpected": gettext_lazy("posted to it, and discarded as unexpected"),
    "move": gettext_lazy("moved there by hand, or by a migration"),
    "retry": gettext_lazy("after a retry"),
}
_OUTCOMES = {
    "returned": ("good", gettext_lazy("%(name)s returned")),
    "all returned": ("good", gettext_lazy("%(name)s returned for every item")),
    "failed": ("bad", gettext_lazy("%(name)s failed with %(error)s")),
    "undone": ("held", gettext_lazy("%(name)s was undone")),
    "undo failed": ("bad", gettext_lazy("The undo of %(name)s failed with %(error)s")),
}


def timeline(request: HttpRequest, row: ChartModel) -> dict[str, object] | None:
    """`?history=2` is the page before the latest. Within a page, the oldest comes first."""
    if row.chart_history is None:
        return None
    given = request.GET.get("history", "")
    page = int(given) if re.fullmatch("[1-9][0-9]{0,8}", given) else 1
    try:
        entries = entries_of(row, (page - 1) * PER_PAGE, page * PER_PAGE + 1)
    except ChartError as error:
        return {"problem": printable(str(error))}
    return {
        "earlier": len(entries) > PER_PAGE and _url(request, page + 1),
        "later": page > 1 and _url(request, page - 1),
        "entries": [_entry(each) for each in reversed(entries[:PER_PAGE])],
    }


def _url(request: HttpRequest, page: int) -> str:
    query = request.GET.copy()
    query["history"] = str(page)
    return f"?{query.urlencode()}#timers-steps"


def _entry(stored: Any) -> dict[str, object]:
    ago = from_now(clock.to_utc(stored.at) - clock.to_utc(timezone.now()))
    when = {"time": local_time(stored.at), "ago": ago}
    if stored.cause in _OUTCOMES:
        tone, words = _OUTCOMES[stored.cause]
        function = stored.event.removesuffix(".undo") if "undo" in stored.cause else stored.event
        names = {"name": short_name(function), "error": printable(stored.error_type)}
        return {**when, "tone": tone, "outcome": words % names}
    is_result = stored.event.startswith("done.invoke.")
    has_no_event = not stored.event and stored.exited and stored.cause not in ("move", "parent")
    return {
        **when,
        "tone": "warn" if stored.cause == "unexpected" else "",
        "event": printable(_VISIT.sub("", stored.event) if is_result else stored.event),
        "exited": printable(", ".join(stored.exited.split())),
        "entered": printable(", ".join(stored.entered.split())),
        "cause": gettext("with no event") if has_no_event else _CAUSES.get(stored.cause, ""),
    }
