"""The overview's errors, in groups that each lead to their timers."""

from datetime import datetime
from typing import NamedTuple

from django.contrib.admin import AdminSite
from django.db.models import Count, Max
from django.utils.text import Truncator

from .._operating.errors import ErrorKind
from .._operating.formatting import error_summary, from_now, printable
from .._store import clock
from ..models import TimerQuerySet
from ..models._states import State
from . import _queries
from ._cells import state_label, url
from ._queries import Tally

_SHOWN = 6


class ErrorGroup(NamedTuple):
    tally: Tally
    state: str
    event: str
    #: The message of its newest timer.
    summary: str
    raised_in: str
    when: str
    url: str


def error_groups(
    site: AdminSite, timers: TimerQuerySet, counts: dict[str, Tally], now: datetime
) -> dict[str, object]:
    """The largest groups, each of one state, one event and one kind of error."""
    states = [state for state in (State.FAILED, State.RETRYABLE) if counts[state].count]
    found = [
        group
        for state in states
        for group in timers._all()
        .filter(pk__in=_queries.in_state(timers, state).values("pk")[: _queries.MOST])
        .values("state", "event", error=ErrorKind())
        .annotate(count=Count("*"), newest=Max("pk"), last=Max("attempted_at", default=now))
    ]
    largest = sorted(found, key=lambda group: (-group["count"], -group["newest"]))[:_SHOWN]
    examples = timers._all().filter(pk__in=[group["newest"] for group in largest])
    tracebacks = dict(examples.values_list("pk", "last_error"))
    return {
        "groups": [
            ErrorGroup(
                tally=Tally(group["count"], counts[group["state"]].capped),
                state=state_label(group["state"]),
                event=Truncator(printable(group["event"])).chars(60),
                summary=Truncator(error_summary(tracebacks.get(group["newest"], ""))).chars(160),
                raised_in=Truncator(printable(group["error"].partition("@")[2])).chars(60),
                when=from_now(min(clock.to_utc(group["last"]), now) - now),
                url=url(site, "changelist", **where, error=group["error"]),
            )
            for group in largest
            for where in [{"state": group["state"], "event": group["event"]}]
        ],
        "not_shown": len(found) - len(largest),
        "most_read": any(counts[state].capped for state in states) and Tally(_queries.MOST),
    }
