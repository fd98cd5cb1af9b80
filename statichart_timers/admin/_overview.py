"""Are timers firing? What stands above the list."""

import re
from dataclasses import dataclass
from datetime import datetime, timedelta

from django.contrib.admin import AdminSite
from django.utils.text import Truncator

from .._operating.formatting import error_summary, from_now, local_time, printable, span
from .._store import clock, store_for
from ..models import TimerJob
from ..models._states import State
from ._cells import LATE, url
from ._chart import chart
from ._queries import in_state, tally, tally_state, waiting, waiting_queues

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


def overview(site: AdminSite) -> dict[str, object]:
    now, queues = store_for(TimerJob.objects.db).now(), list(waiting_queues())
    counts = {state: tally_state(state) for state in State}
    return {
        "states": [
            {"state": state, "tally": count, "url": url(site, "changelist", state=state.value)}
            for state, count in counts.items()
        ],
        "troubled": bool(counts[State.RETRYABLE].count or counts[State.FAILED].count),
        "retrying": counts[State.RETRYABLE],
        "failed": counts[State.FAILED],
        "oldest": _oldest_due(site, queues, now),
        "last_fired": _last_fired(now),
        "errors": _commonest_errors(site, now),
        "chart": chart(queues, now),
        "now": local_time(now),
    }


def _oldest_due(site: AdminSite, queues: list[str], now: datetime) -> dict[str, object] | None:
    heads = [waiting([queue], None, now).values_list("run_at", "pk").first() for queue in queues]
    if not any(heads):
        return None
    run_at, job_id = min(filter(None, heads))
    lag = now - clock.to_utc(run_at)
    return {
        "lag": span(lag),
        "is_late": lag > LATE,
        "since": local_time(run_at),
        "url": url(site, "change", job_id),
        "overdue": tally(waiting(queues, None, now)),
        "overdue_url": url(site, "changelist", overdue="yes"),
    }


def _last_fired(now: datetime) -> str | None:
    moments = [
        clock.to_utc(moment)
        for state in (State.DELIVERED, State.DISCARDED)
        for moment in in_state(state).values_list("finished_at", flat=True)[:1]
    ]
    return from_now(min(max(moments), now) - now) if moments else None


def _commonest_errors(site: AdminSite, now: datetime) -> list[_Error]:
    """Errors that differ only in their numbers are one, and the latest speaks for them all."""
    latest = [
        row
        for state, time in ((State.RETRYABLE, "attempted_at"), (State.FAILED, "finished_at"))
        for row in in_state(state)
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
