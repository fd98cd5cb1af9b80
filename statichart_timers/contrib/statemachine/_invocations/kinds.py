"""The two kinds of timer that machines add: a message, and an invoked function.

An invoked function has a scope of its own, `shop.order:42#<visit>`, so that it holds up none of
the row's timers. That starts as the row's does, so a renamed model or tenant takes it along.
"""

from functools import partial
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
    Call,
    FunctionKind,
    HandlerKind,
    find_function,
    logger,
    refusal,
    register_kind,
    row_of,
)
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
        if failure is None:
            return self.call_unlocked(scope, effect, database)
        row_scope, visit = split_invocation_scope(scope)
        row = row_of(row_scope, database, TimerHost).first()
        if refused := _refusal(row, visit):
            return refused
        _fail(row, visit, fired_event(row_scope, effect), failure)
        return Delivered()

    def prepare(
        self, scope: str, effect: SendDelayed, database: str
    ) -> Call | Delivered | Discarded | Snooze:
        row_scope, visit = split_invocation_scope(scope)
        row, event = row_of(row_scope, database, TimerHost).first(), fired_event(row_scope, effect)
        if refused := _refusal(row, visit):
            return refused
        function = partial(find_function(event.name), row._chart_owner_row(), event)  # type: ignore[union-attr]
        return Call(function, then=partial(_post_outcome, row, visit, event, current_timer()))

    def has_failure_step(self, scope: str, event: str) -> bool:
        return True  # the machine is told

    def row_scope(self, scope: str, event: str) -> str:
        return split_invocation_scope(scope)[0]


def _refusal(row: Any, visit: str) -> Delivered | Discarded | Snooze | None:
    if refused := refusal(row):
        return refused
    is_awaited = read_data(row.timer_scope, row.chart_data).machine.invocation(visit) is not None
    return None if is_awaited else Discarded("superseded")


def _post_outcome(row: Any, visit: str, event: Event, job: Any, returned: object) -> None:
    if isinstance(returned, Discarded):  # the state must not wait for ever
        _fail(row, visit, event, Failure("Discarded", returned.status, job.attempts if job else 1))
    elif not isinstance(returned, Snooze):
        route = Route(visit=visit, is_last=True)
        data = None if isinstance(returned, Delivered) else returned
        try:
            post(row, DONE, route, (), {"data": data}, event.caller_context)
        except InvalidTimer as error:  # it has run, and must not run again
            logger.warning("The machine gets None as the result of %s: %s", job, error)
            post(row, DONE, route, (), {"data": None}, event.caller_context)


def _fail(row: Any, visit: str, event: Event, failure: Failure) -> None:
    route = Route(visit=visit, is_last=True)
    post(row, FAILED, route, (), {"error": failure}, event.caller_context)
