"""Are timers firing? What stands above the list."""

from collections import Counter
from datetime import datetime
from typing import Any

from django.contrib.admin import AdminSite
from django.http import HttpRequest

from .._core.states import COMMITTED
from .._operating.figures import LATE, longest_waits, ready_lanes, with_hold
from .._operating.formatting import from_now, local_time, printable, span
from .._operating.stuck import host_rows
from .._store import clock, store_for
from .._store.base import Lane
from ..models import TimerQuerySet
from ..models._holds import PAUSED, holds_in
from ..models._states import State
from ._cells import hold_label, state_label, url
from ._chart import chart
from ._errors import error_groups
from ._queries import Tally, in_delivery, in_state, tally_state, waiting
from ._rows import pages_of


def overview(site: AdminSite, timers: TimerQuerySet, *, brief: bool) -> dict[str, object]:
    """`brief` leaves out the chart and the errors, which would push a list off the screen."""
    now, lanes = store_for(timers.db).now(), list(ready_lanes(timers))
    reasons = holds_in(timers.db).reasons
    free_lanes = [lane for lane in lanes if lane.delivery not in reasons]
    unheld = timers.filter(with_hold("", reasons)) if reasons else timers
    counts = {state: tally_state(timers, state) for state in (*State.values, "dismissed")}
    return {
        "states": [
            {
                "state": state,
                "label": state_label(state),
                "tally": count,
                "url": url(site, "changelist", state=state),
            }
            for state, count in counts.items()
        ],
        "troubled": bool(counts[State.RETRYABLE].count or counts[State.FAILED].count),
        "retrying": counts[State.RETRYABLE],
        "failed": counts[State.FAILED],
        "oldest": _longest_wait(site, timers, unheld, free_lanes, now),
        "holds": [
            {"alias": printable(alias), "label": hold_label(reason), "tally": due}
            for alias, reason in sorted(reasons.items())
            for due in [waiting(timers, in_delivery(lanes, alias), None, now)]
            if due.count or reason == PAUSED
        ],
        "has_pause": PAUSED in reasons.values(),
        "deliveries_url": url(site, "deliveries"),
        "last_fired": _last_fired(timers, now),
        "errors": None if brief else error_groups(site, timers, counts, now),
        "chart": None if brief else chart(timers, unheld, lanes, free_lanes, now),
        "now": local_time(now),
    }


def stuck_rows(request: HttpRequest, site: AdminSite, timers: TimerQuerySet) -> dict[str, object]:
    """By model. They are counted for the whole site, so not for a user who sees only a part."""
    counts, uncounted = Counter[Any](), {}
    for rows in () if timers.query.has_filters() else host_rows(timers.db):
        if (count := pages_of(rows.model).count_stuck(rows)) is None:
            uncounted[rows.model] = 0
        counts[rows.model] += count or 0

    def shown(model: Any, count: int) -> dict[str, object]:
        return {
            "name": model._meta.verbose_name if count == 1 else model._meta.verbose_name_plural,
            "tally": Tally(count, model in uncounted),
            "url": pages_of(model).stuck_url(request, site, model),
        }

    return {
        "found": [shown(*each) for each in (+counts).items()],
        "uncounted": [shown(*each) for each in uncounted.items()],
    }


def _longest_wait(
    site: AdminSite, timers: TimerQuerySet, unheld: TimerQuerySet, lanes: list[Lane], now: datetime
) -> dict[str, object] | None:
    wait = min(longest_waits(timers, lanes, now).values(), default=None)
    if wait is None:
        return None
    return {
        "lag": span(now - wait.since),
        "is_late": now - wait.since > LATE,
        "timed_out": wait.timed_out,
        "since": local_time(wait.since),
        "url": url(site, "change", wait.job_id),
        "overdue": waiting(unheld, lanes, None, now),
        "overdue_url": url(site, "changelist", overdue="yes"),
    }


def _last_fired(timers: TimerQuerySet, now: datetime) -> str | None:
    moments = [
        clock.to_utc(moment)
        for state in COMMITTED
        for moment in in_state(timers, state).values_list("finished_at", flat=True)[:1]
    ]
    return from_now(min(max(moments), now) - now) if moments else None
