"""An event on its way to a machine from outside, as a timer in that machine's scope.

This is a stored format. The timer's `data` is that of `as_data`, with version 2 and with the
fields of `Route` under `"route"`.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import asdict, dataclass, replace
from datetime import timedelta
from typing import Any
from uuid import uuid4

from ._effects import VERSION_KEY, as_data
from ._errors import EndlessChart

MOST_HOPS = 500

DONE = "done.invoke"  # the invocation's id is added on arrival
FAILED = "error.execution"
#: Starts the event of a delayed send to another machine. That timer is the sender's own, so that
#: `<cancel>` and the sender's end stop it.
RELAYED = "send:"

_hops: ContextVar[int] = ContextVar("hops", default=0)


@dataclass(frozen=True, kw_only=True)
class Route:
    #: The invocation that it comes from. It is dropped if that is over.
    visit: str | None = None
    #: Whether it ends that invocation.
    is_last: bool = False
    #: `_event.origin`, `_event.sendid`, and the `_event.invokeid` of a forwarded event.
    origin: str | None = None
    send_id: str | None = None
    invoke_id: str | None = None
    #: Where a relayed event is going.
    target: str | None = None
    #: How many messages have led to this one, with no delay between them.
    hops: int = 0


def message_data(
    route: Route, args: tuple[Any, ...] = (), kwargs: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    arguments = as_data(args, kwargs or {}) or {"args": [], "kwargs": {}}
    return {**arguments, VERSION_KEY: 2, "route": asdict(route)}


def route_of(data: Any) -> Route | None:
    """`None` for the data of a timer that is no message."""
    is_message = isinstance(data, dict) and data.get(VERSION_KEY) == 2
    return Route(**data["route"]) if is_message else None


def post(
    row: Any,
    event: str,
    route: Route,
    args: tuple[Any, ...] = (),
    kwargs: Mapping[str, Any] | None = None,
    caller_context: Any = None,
) -> None:
    """Store an event for the row's machine. A send id of its own means that it takes no lock."""
    row.timers._arm_kind(
        "message",
        event,
        f"_post.{uuid4().hex}",
        after=timedelta(0),
        data=message_data(replace(route, hops=_hops.get() + 1), args, kwargs),
        caller_context=caller_context,
    )


@contextmanager
def counting_hops(scope: str, event: str, route: Route | None) -> Iterator[None]:
    """Surrounds a timer's step, so that what the step posts continues the count."""
    hops = route.hops if route else 0
    if hops > MOST_HOPS:
        raise EndlessChart(
            f"{event!r} for {scope!r} is the last of more than {MOST_HOPS} events that machines "
            "have posted, each in answer to the one before and with no delay. If that loop is "
            "meant, put a delay in it."
        )
    outside = _hops.set(hops)
    try:
        yield
    finally:
        _hops.reset(outside)
