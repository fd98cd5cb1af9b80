"""Timers fired and coming due around now, as the geometry of `chart.html`."""

from datetime import datetime, timedelta
from typing import NamedTuple

from django.utils import timezone

from .._core.states import COMMITTED
from .._operating.figures import ready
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


def chart(
    timers: TimerQuerySet,
    unheld: TimerQuerySet,
    lanes: list[Lane],
    free_lanes: list[Lane],
    now: datetime,
) -> dict[str, object]:
    """`unheld` and `free_lanes` leave out what a pause or a limit keeps: that is not overdue."""
    starts = [now + step * _STEP for step in range(-_STEPS, _STEPS)]
    late_lanes = _in_use(timers, free_lanes, starts[0], now)
    coming_lanes = _in_use(timers, lanes, now, starts[-1] + _STEP)
    stacks = [
        {
            "fired": _fired(timers, start),
            "overdue": waiting(unheld, late_lanes, start, start + _STEP),
        }
        if start < now
        else {"coming": waiting(timers, coming_lanes, start, start + _STEP)}
        for start in starts
    ]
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


def _in_use(timers: TimerQuerySet, lanes: list[Lane], start: datetime, end: datetime) -> list[Lane]:
    """Each bar asks each lane, so leave out those that have nothing to draw."""
    in_view = ready(timers).filter(run_at__gt=start, run_at__lte=end).values("pk")
    return [lane for lane in lanes if in_view.filter(**lane._asdict()).first()]


def _fired(timers: TimerQuerySet, start: datetime) -> Tally:
    fired = timers.filter(
        state__in=COMMITTED, finished_at__gt=start, finished_at__lte=start + _STEP
    )
    return tally(fired.order_by("state", "finished_at"))


def _clock_time(moment: datetime) -> str:
    return f"{timezone.localtime(moment):%H:%M}"
