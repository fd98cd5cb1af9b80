"""The two kinds of timer that machines add: a message, and an invoked function.

An invoked function has a scope of its own, `shop.order:42#<visit>`, so that it holds up none of
the row's timers. That starts as the row's does, so a renamed model or tenant takes it along.
"""

from typing import Any

from statichart_timers import (
    Delivered,
    Discarded,
    Event,
    Failure,
    InvalidTimer,
    SendDelayed,
    Snooze,
    current_timer,
    fired_event,
)
from statichart_timers.models import TimerHost

from ..._internals import (
    FunctionKind,
    HandlerKind,
    call_handler,
    find_function,
    hand_over,
    register_kind,
    row_of,
)
from .._errors import ChartError
from .._storage.chart_data import read_data
from .messages import DONE, FAILED, Route, post


def invocation_scope(row_scope: str, visit: str) -> str:
    return f"{row_scope}#{visit}"


def split_invocation_scope(scope: str) -> tuple[str, str]:
    """The row's scope and the visit."""
    row_scope, _, visit = scope.rpartition("#")
    return row_scope, visit


@register_kind
class MessageKind(HandlerKind):
    """An event that was posted to a machine. It goes to `on_timer`, as a delayed send does."""

    name = "message"


@register_kind
class InvocationKind(FunctionKind):
    """It runs without the row's lock, so as not to hold up its machine, and posts the outcome."""

    name = "invocation"
    row_class = TimerHost

    def joins_batches(self, scope: str) -> bool:
        return False  # a batch holds rows, and a function may be slow

    def deliver(
        self, scope: str, effect: SendDelayed, failure: Failure | None, database: str
    ) -> Delivered | Discarded | Snooze:
        row_scope, visit = split_invocation_scope(scope)
        event = fired_event(row_scope, effect)

        def receive(row: Any) -> object:
            if read_data(row.timer_scope, row.chart_data).machine.invocation(visit) is None:
                return Discarded("superseded")
            if failure is None:
                return _run(row, visit, event)
            _fail(row, visit, event, failure)
            return Delivered()

        return hand_over(row_of(row_scope, database, TimerHost).first(), receive)

    def has_failure_step(self, scope: str, event: str) -> bool:
        return True  # the machine is told

    def row_scope(self, scope: str, event: str) -> str:
        return split_invocation_scope(scope)[0]


def _run(row: Any, visit: str, event: Event) -> object:
    answer = call_handler(find_function(event.name), row._chart_owner_row(), event)
    if isinstance(answer, Discarded):  # the state must not wait for ever
        job = current_timer()
        _fail(row, visit, event, Failure("Discarded", answer.status, job.attempts if job else 1))
    elif not isinstance(answer, Snooze):
        data = {"data": None if isinstance(answer, Delivered) else answer}
        try:
            post(row, DONE, Route(visit=visit, is_last=True), (), data, event.caller_context)
        except InvalidTimer as error:
            raise ChartError(f"The result of {event.name!r} cannot be stored: {error}") from None
    return answer


def _fail(row: Any, visit: str, event: Event, failure: Failure) -> None:
    route = Route(visit=visit, is_last=True)
    post(row, FAILED, route, (), {"error": failure}, event.caller_context)
