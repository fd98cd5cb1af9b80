"""Timers fired and coming due around now, as the geometry of `chart.html`."""

from datetime import datetime, timedelta
from typing import NamedTuple

from django.utils import timezone

from .._core.states import COMMITTED
from .._store.base import Lane
from ..models import TimerQuerySet
from ._queries import Tally, tally, waiting

_STEP = timedelta(minutes=5)
_STEPS = 12  # on each side of now
_PITCH, _HEIGHT = 20, 100  # the template's viewBox is 480 by 100


class Bar(NamedTuple):
    kind: str
    tally: Tally
    start: str
    end: str
    x: int
    y: int
    height: int


def chart(timers: TimerQuerySet, lanes: list[Lane], now: datetime) -> dict[str, object]:
    starts = [now + step * _STEP for step in range(-_STEPS, _STEPS)]
    stacks = [_stack(timers, lanes, start, is_past=start < now) for start in starts]
    peak = max(
        (
            Tally(sum(t.count for t in s.values()), any(t.capped for t in s.values()))
            for s in stacks
        ),
        key=lambda total: (total.count, total.capped),
    )
    bars = []
    for index, (start, stack) in enumerate(zip(starts, stacks, strict=True)):
        y, times = _HEIGHT, (_clock_time(start), _clock_time(start + _STEP))
        for kind, counted in stack.items():
            if counted.count:
                # A single stuck timer still shows beside thousands that fired.
                height = max(3, (_HEIGHT - 3) * counted.count // peak.count)
                y -= height
                bars.append(Bar(kind, counted, *times, index * _PITCH + 2, y, height))
    return {
        "bars": bars,
        "peak": peak,
        "start": _clock_time(starts[0]),
        "end": _clock_time(starts[-1] + _STEP),
    }


def _stack(
    timers: TimerQuerySet, lanes: list[Lane], start: datetime, *, is_past: bool
) -> dict[str, Tally]:
    due = tally(waiting(timers, lanes, start, start + _STEP))
    if not is_past:
        return {"coming": due}
    fired = timers.filter(
        state__in=COMMITTED,
        finished_at__gt=start,
        finished_at__lte=start + _STEP,
    )
    return {"fired": tally(fired.order_by("state", "finished_at")), "overdue": due}


def _clock_time(moment: datetime) -> str:
    return f"{timezone.localtime(moment):%H:%M}"
