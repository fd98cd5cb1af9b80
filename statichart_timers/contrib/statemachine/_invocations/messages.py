"""An event on its way to a machine from outside, as a timer in that machine's scope.

This is a stored format. The timer's `data` is that of `as_data`, with version 2 and with the
fields of `Route` under `"route"`.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any
from uuid import uuid4

from statichart_timers import Discarded, Failure, Snooze, current_timer
from statichart_timers import Event as TimerEvent

from .._errors import EndlessChart, UnhandledFailure
from .._interpreter.machine import Event, Invocation
from .._interpreter.run import Run
from .._repair.slots import is_invoked_now
from .._storage.timers import LAST_ORDINAL, VERSION_KEY, as_data, as_event
from .posted import dedup_id, keep_or_discard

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
    #: An SCXML chart has sent or forwarded it.
    is_from_chart: bool = False

    @property
    def is_posted(self) -> bool:
        """Whether it is from `chart_post`."""
        return not (self.visit or self.origin or self.target or self.is_from_chart)


def message_data(
    route: Route, args: tuple[Any, ...] = (), kwargs: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    arguments = as_data(args, kwargs or {}) or {"args": [], "kwargs": {}}
    return {**arguments, VERSION_KEY: 2, "route": dict(vars(route))}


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
    dedup_key: object = None,
) -> None:
    """Store an event for the row's machine. A send id of its own means that it takes no lock."""
    row.timers._arm_kind(
        "message",
        event,
        f"_post.{uuid4().hex}" if dedup_key is None else dedup_id(event, dedup_key),
        once=dedup_key is not None,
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


def receive(run: Run, fired: TimerEvent) -> Discarded | Snooze | None:
    """Give a machine the event of a timer, which may be a message."""
    event, route, context = as_event(fired), route_of(fired.data), fired.caller_context
    run.may_answer = True
    if route:
        event.send_id, event.origin, event.invoke_id = route.send_id, route.origin, route.invoke_id
    if route and route.target:
        event.name = event.name.removeprefix(RELAYED)
    elif route and route.visit:
        invocation, owner = run.machine.invocation(route.visit), run.row._chart_owner_row()  # type: ignore[attr-defined]
        if invocation is None or not is_invoked_now(invocation, run.chart, owner.chart_invokes):
            return Discarded("superseded")
        event.invocation, event.invoke_id, event.is_last = invocation, invocation.id, route.is_last
        if route.is_last and event.name == DONE:
            event.name = f"{DONE}.{invocation.id}"
        elif route.is_last and isinstance(failure := event.kwargs.get("error"), Failure):
            _make_failure(event, failure, invocation, run.interpreter.scope)
    if not (_may_be_unknown(run, fired, route) or run.chart.knows_event(event.name)):
        # An old worker in a rolling deploy must leave a new event to be retried.
        raise LookupError(f"{run.chart.name} has no transition for {event.name!r}, in any state.")
    before = list(run.machine.states)
    run.fire(event, context, route.target if route else None)
    if run.discarded or event.is_taken or not (route and route.is_posted):
        return run.discarded
    return keep_or_discard(run, event.name, str(fired.send_id), run.machine.states != before)


def _may_be_unknown(run: Run, fired: TimerEvent, route: Route | None) -> bool:
    """An invocation's end needs no transition, and by the standard nor does an SCXML `<send>`."""
    if route is None:
        job = current_timer()
        return bool(run.chart.datamodel) and (job is None or 0 < job.ordinal <= LAST_ORDINAL)
    return fired.name in (DONE, FAILED) if route.is_last else not route.is_posted


def _make_failure(event: Event, failure: Failure, invocation: Invocation, scope: str) -> None:
    function = failure.function or ("" if invocation.kind == "child" else invocation.target)
    event.kwargs = {"error": replace(failure, state=invocation.state, function=function)}
    event.type, event.owner = "platform", invocation.state
    event.if_unhandled = unhandled = UnhandledFailure(
        f"{function or invocation.target!r}, which the state {invocation.state!r} of {scope!r} "
        f"invoked, has failed with {failure.error_type}: {failure.message} (attempts: "
        f"{failure.attempts}). No transition takes that error.execution. Add one and retry this "
        "timer, or call chart_retry() or chart_move() on the row."
    )
    unhandled.visit = invocation.visit
