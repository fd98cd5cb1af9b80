"""From a step's delayed sends to timers, and from a fired timer back to an event's arguments."""

from collections.abc import Iterable, Mapping
from itertools import groupby
from typing import Any

from django.db.models import Max

from statichart_timers import Cancel, InvalidTimer, SendDelayed
from statichart_timers.models import TimerManager

from ._errors import ChartError
from ._plain import Flattener, Rebuilder

Effect = SendDelayed | Cancel

LAST_ORDINAL = 2**53  # higher ordinals belong to timers from `arm`
VERSION_KEY = "chart_arguments"
# What a callback gets besides its event's arguments, and passes on with `**kwargs`.
_INJECTED = {"caller_context", "previous_configuration", "new_configuration"}


def as_data(args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> dict[str, Any] | None:
    """A timer's `data`. It is a copy, since the step may go on to change what it sent."""
    own = {name: value for name, value in kwargs.items() if name not in _INJECTED}
    if not args and not own:
        return None
    flatten = Flattener()
    return {VERSION_KEY: 1, "args": flatten(list(args)), "kwargs": flatten(own)}


def as_arguments(data: Any) -> tuple[list[Any], dict[str, Any]]:
    """Undo `as_data`. The data of a timer from `arm` may be anything."""
    if not isinstance(data, dict) or not all(isinstance(key, str) for key in data):
        return [] if data is None else [data], {}
    if VERSION_KEY not in data:
        return [], data
    if data[VERSION_KEY] not in (1, 2):  # 2 is a message: see `_messages.py`
        raise ChartError(
            f"The event's arguments have format version {data[VERSION_KEY]!r}. "
            "Upgrade statichart_timers here."
        )
    rebuild = Rebuilder()
    return rebuild(data["args"]), rebuild(data["kwargs"])


def take_over(timers: TimerManager, scope: str) -> int:
    """Cancel what an earlier machine left in this scope, and return its last ordinal.

    If a new machine counted from 1, its sends would be taken for replays, and lost.
    """
    earlier = timers.filter(scope=scope, ordinal__lte=LAST_ORDINAL)
    last: int | None = earlier.aggregate(last=Max("ordinal"))["last"]
    if last:
        earlier.cancel_pending()
    return last or 0


def carry_out(timers: TimerManager, scope: str, effects: Iterable[Effect], delivery: str) -> None:
    for is_cancel, run in groupby(effects, lambda effect: isinstance(effect, Cancel)):
        adjacent: list[Any] = list(run)
        if is_cancel:
            for cancel in adjacent:
                timers.cancel(scope, cancel)
        else:
            schedule(timers, scope, adjacent, delivery)


def schedule(timers: TimerManager, scope: str, sends: list[SendDelayed], delivery: str) -> None:
    """One call reads the clock once, so the sends come due in the order of their delays."""
    try:
        timers.schedule_many([(scope, send) for send in sends], delivery=delivery)
    except InvalidTimer as error:
        events = [send.event for send in sends]
        raise ChartError(f"{scope!r} cannot store its delayed events {events}: {error}") from None
