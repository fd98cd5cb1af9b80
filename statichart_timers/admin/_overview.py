"""Are timers firing? What stands above the list."""

import re
from dataclasses import dataclass
from datetime import datetime, timedelta

from django.contrib.admin import AdminSite
from django.utils.text import Truncator

from .._core.states import COMMITTED
from .._operating.figures import LATE, longest_waits, ready_queues
from .._operating.formatting import error_summary, from_now, local_time, printable, span
from .._store import clock, store_for
from ..models import TimerQuerySet
from ..models._states import State
from ._cells import url
from ._chart import chart
from ._queries import in_state, tally, tally_state, waiting

_RECENT = timedelta(hours=24)
_ERRORS_READ = 200  # of each state
_ERRORS_SHOWN = 4
_NUMBERS = re.compile(r"[0-9a-f-]*\d[0-9a-f-]*")  # and UUIDs


@dataclass
class _Error:
    summary: str
    event: str
    when: str
    url: str
    count: int = 0


def overview(site: AdminSite, timers: TimerQuerySet) -> dict[str, object]:
    now, queues = store_for(timers.db).now(), list(ready_queues(timers))
    counts = {state: tally_state(timers, state) for state in State}
    return {
        "states": [
            {"state": state, "tally": count, "url": url(site, "changelist", state=state.value)}
            for state, count in counts.items()
        ],
        "troubled": bool(counts[State.RETRYABLE].count or counts[State.FAILED].count),
        "retrying": counts[State.RETRYABLE],
        "failed": counts[State.FAILED],
        "oldest": _longest_wait(site, timers, queues, now),
        "last_fired": _last_fired(timers, now),
        "errors": _commonest_errors(site, timers, now),
        "chart": chart(timers, queues, now),
        "now": local_time(now),
    }


def _longest_wait(
    site: AdminSite, timers: TimerQuerySet, queues: list[str], now: datetime
) -> dict[str, object] | None:
    wait = min(longest_waits(timers, queues, now).values(), default=None)
    if wait is None:
        return None
    return {
        "lag": span(now - wait.since),
        "is_late": now - wait.since > LATE,
        "timed_out": wait.timed_out,
        "since": local_time(wait.since),
        "url": url(site, "change", wait.job_id),
        "overdue": tally(waiting(timers, queues, None, now)),
        "overdue_url": url(site, "changelist", overdue="yes"),
    }


def _last_fired(timers: TimerQuerySet, now: datetime) -> str | None:
    moments = [
        clock.to_utc(moment)
        for state in COMMITTED
        for moment in in_state(timers, state).values_list("finished_at", flat=True)[:1]
    ]
    return from_now(min(max(moments), now) - now) if moments else None


def _commonest_errors(site: AdminSite, timers: TimerQuerySet, now: datetime) -> list[_Error]:
    """Errors that differ only in their numbers are one, and the latest speaks for them all."""
    latest = [
        row
        for state, time in ((State.RETRYABLE, "attempted_at"), (State.FAILED, "finished_at"))
        for row in in_state(timers, state)
        .filter(**{f"{time}__gt": now - _RECENT})
        .values_list(time, "pk", "event", "last_error")[:_ERRORS_READ]
    ]
    errors: dict[tuple[str, str], _Error] = {}
    for moment, job_id, event, traceback in sorted(latest, reverse=True):
        summary = Truncator(error_summary(traceback)).chars(160)
        kind = event, _NUMBERS.sub("0", summary)
        if kind not in errors:
            when = from_now(min(clock.to_utc(moment), now) - now)
            errors[kind] = _Error(summary, printable(event), when, url(site, "change", job_id))
        errors[kind].count += 1
    return sorted(errors.values(), key=lambda error: -error.count)[:_ERRORS_SHOWN]
