"""The timer of an invoked function. It runs without the row's lock, and posts what came of it."""

from typing import Any

from statichart_timers import (
    Delivered,
    Discarded,
    Event,
    Failure,
    InvalidTimer,
    Snooze,
    TimerFunction,
    current_timer,
)

from .._internals import call_handler
from ._errors import ChartError
from ._links import Links
from ._messages import DONE, FAILED, Route, post


def run(
    row: Any, visit: str, function: TimerFunction[Any], event: Event
) -> Delivered | Discarded | Snooze:
    if not _is_awaited(row, visit):
        return Discarded("superseded")
    answer: Any = call_handler(function, row._chart_owner_row(), event)
    if isinstance(answer, Snooze):
        return answer
    if isinstance(answer, Discarded):  # the state must not wait for ever
        job = current_timer()
        fail(row, visit, event, Failure("Discarded", answer.status, job.attempts if job else 1))
        return answer
    result = None if isinstance(answer, Delivered) else answer
    try:
        post(
            row, DONE, Route(visit=visit, is_last=True), (), {"data": result}, event.caller_context
        )
    except InvalidTimer as error:
        raise ChartError(f"The result of {function.name!r} cannot be stored: {error}") from None
    return Delivered()


def fail(row: Any, visit: str, event: Event, failure: Failure) -> Delivered | Discarded:
    if not _is_awaited(row, visit):
        return Discarded("superseded")
    route = Route(visit=visit, is_last=True)
    post(row, FAILED, route, (), {"error": failure}, event.caller_context)
    return Delivered()


def _is_awaited(row: Any, visit: str) -> bool:
    return Links.from_column(row.timer_scope, row.chart_data).find(visit) is not None
