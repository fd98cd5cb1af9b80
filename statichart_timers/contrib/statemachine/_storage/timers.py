"""From a step's delayed sends to timers, and from a fired timer back to an event."""

from collections.abc import Iterable, Mapping
from itertools import groupby
from typing import Any

from django.db import Error as DatabaseError
from django.db.models import Max

from statichart_timers import Cancel, InvalidTimer, SendDelayed
from statichart_timers import Event as TimerEvent
from statichart_timers.models import TimerManager

from .._errors import ChartError
from .._interpreter.machine import Effect, Event, Invocation, Send
from .plain import Flattener, Rebuilder

TimerEffect = SendDelayed | Cancel

LAST_ORDINAL = 2**53  # higher ordinals belong to timers from `arm`
VERSION_KEY = "chart_arguments"
# What a callback gets besides its event's arguments, and passes on with `**kwargs`.
_INJECTED = {"caller_context", "previous_configuration", "new_configuration"}


class Timers:
    """The outside of a machine that has only timers. It collects what a step asks of them."""

    fatal: tuple[type[Exception], ...] = (DatabaseError,)
    reaches_others = False

    def __init__(self, scope: str) -> None:
        self.scope = scope
        self.caller_context: Any = None
        self.effects: list[TimerEffect] = []

    def perform(self, effect: Effect) -> bool:
        if isinstance(effect, Cancel):
            self.effects.append(effect)
        elif isinstance(effect, Send):
            if effect.target and not self.reaches_others:
                return False
            try:
                self.effects.append(self._delayed(effect))
            except InvalidTimer as error:
                raise ChartError(
                    f"Event {effect.event.name!r} cannot be delayed: {error}"
                ) from None
        return True

    def has_ended(self, invocation: Invocation) -> bool:
        return False

    def _delayed(self, send: Send) -> SendDelayed:
        event = send.event
        return SendDelayed(
            event=event.name,
            delay_ms=send.delay_ms,
            send_id=f"_send.{send.ordinal}" if event.send_id is None else event.send_id,
            ordinal=send.ordinal,
            data=as_data(event.args, event.kwargs),
            caller_context=self.caller_context,
            id_from_author=event.send_id is not None,
        )


def as_data(args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> dict[str, Any] | None:
    """A timer's `data`. It is a copy, since the step may go on to change what it sent."""
    own = {name: value for name, value in kwargs.items() if name not in _INJECTED}
    if not args and not own:
        return None
    flatten = Flattener()
    return {VERSION_KEY: 1, "args": flatten(list(args)), "kwargs": flatten(own)}


def as_event(fired: TimerEvent) -> Event:
    args, kwargs = _arguments(fired.data)
    return Event(fired.name, tuple(args), kwargs, send_id=fired.send_id, origin=fired.origin)


def _arguments(data: Any) -> tuple[list[Any], dict[str, Any]]:
    """Undo `as_data`. The data of a timer from `arm` may be anything."""
    if not isinstance(data, dict) or not all(isinstance(key, str) for key in data):
        return [] if data is None else [data], {}
    if VERSION_KEY not in data:
        return [], data
    if data[VERSION_KEY] not in (1, 2):  # 2 is a message: see `messages.py`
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
    earlier = timers.filter(scope=scope, ordinal__range=(1, LAST_ORDINAL))
    last: int | None = earlier.aggregate(last=Max("ordinal"))["last"]
    if last:
        earlier.cancel_pending()
    return last or 0


def carry_out(
    timers: TimerManager, scope: str, effects: Iterable[TimerEffect], delivery: str
) -> None:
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
