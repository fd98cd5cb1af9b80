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

from statichart_timers import Discarded, Failure
from statichart_timers import Event as TimerEvent

from .._errors import EndlessChart, UnhandledFailure
from .._interpreter.run import Run
from .._storage.timers import VERSION_KEY, as_data, as_event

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


def receive(run: Run, fired: TimerEvent) -> Discarded | None:
    """Give a machine the event of a timer, which may be a message."""
    event, route, context = as_event(fired), route_of(fired.data), fired.caller_context
    run.may_answer = True
    if route:
        event.send_id, event.origin, event.invoke_id = route.send_id, route.origin, route.invoke_id
    if route and route.target:
        event.name = event.name.removeprefix(RELAYED)
    elif route and route.visit:
        if (invocation := run.machine.invocation(route.visit)) is None:
            return Discarded("superseded")
        event.invocation, event.invoke_id, event.is_last = invocation, invocation.id, route.is_last
        if route.is_last and event.name == DONE:
            event.name = f"{DONE}.{invocation.id}"
        elif route.is_last and isinstance(failure := event.kwargs.get("error"), Failure):
            event.type = "platform"
            event.if_unhandled = UnhandledFailure(
                f"{invocation.target!r}, which the state {invocation.state!r} of "
                f"{run.interpreter.scope!r} invoked, has failed with {failure.error_type}: "
                f"{failure.message} (attempts: {failure.attempts}). No transition takes that "
                "error.execution. Add one and retry this timer, or send the row an event."
            )
    run.fire(event, context, route.target if route else None)
    return run.discarded
