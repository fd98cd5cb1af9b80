"""The decorators that mark a model's methods, and finding the methods that they marked."""

from collections.abc import Callable
from functools import cache
from typing import TypeVar

from .._core.delivery import Answer
from .._core.errors import InvalidTimer
from .._core.limits import checked_name

_Handler = TypeVar("_Handler", bound=Callable[..., Answer | None])


def timer_handler(event: str) -> Callable[[_Handler], _Handler]:
    """Make a `TimerHost` method the handler of `event`. Stack it for several events."""
    if callable(event):
        raise InvalidTimer('event is missing: write @timer_handler("expire").')
    event = checked_name("event", event)

    def mark(method: _Handler) -> _Handler:
        method.__dict__["_timer_events"] = (*getattr(method, "_timer_events", ()), event)
        method.__dict__["alters_data"] = True
        return method

    return mark


@cache
def handlers_of(host: type) -> dict[str, str]:
    """A subclass may give an event to another method, or override the method by its name."""
    handlers: dict[str, str] = {}
    for base in reversed(host.__mro__):
        own: dict[str, str] = {}
        for name, member in vars(base).items():
            for event in getattr(member, "__dict__", {}).get("_timer_events", ()):
                if own.setdefault(event, name) != name:
                    raise TypeError(
                        f"{base.__name__}.{own[event]} and .{name} both handle {event!r}."
                    )
        handlers |= own
    return handlers
