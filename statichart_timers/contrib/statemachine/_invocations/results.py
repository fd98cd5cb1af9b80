"""A function's result, on its way to the step that takes it.

If the row is free, that step is part of the function's own attempt, and saves a timer. Otherwise
the result waits as a message. Callbacks cannot tell, since they get the same event and key.
"""

import time
from datetime import timedelta
from typing import Any

from statichart_timers import Snooze, TimerFunction, fired_event
from statichart_timers.models import TimerJob, TimerManager

from ..._internals import (
    NewTimer,
    as_current,
    config,
    is_overridden,
    logger,
    status_of,
    store_for,
    timer_to_arm,
)
from .._interpreter.machine import Machine
from .._storage import queries
from .messages import DONE, Route, message_data


def may_share_attempt(row: Any, job: TimerJob, function: TimerFunction[Any]) -> bool:
    """Whether the step would run as it does for a message: same queue, backend and database."""
    is_alike = job.delivery == row.timer_delivery and row._state.db == job._state.db
    return function.atomic and is_alike and not is_overridden(type(row), "on_timer")


def is_good_moment(
    machine: Machine, job: TimerJob, function: TimerFunction[Any], began: float
) -> bool:
    """A step that hangs or kills its worker takes the attempt along, so that must not be the last.

    Nor must a step wait for a child, whose own step may be waiting for what the function wrote.
    """
    own = function.retry and function.retry.attempts
    attempts = own or config().retry_policy(job.delivery).max_attempts
    has_time = job.timeout is None or time.monotonic() - began < job.timeout / 2
    has_children = any(each.kind in ("child", "each") for each in machine.invocations)
    return not job.last_error and job.attempts < attempts and has_time and not has_children


def as_message(row: Any, row_scope: str, visit: str, result: Any, caller_context: Any) -> NewTimer:
    """Its idempotency key comes from the visit, so it is the same on each way and each attempt."""
    data = message_data(Route(visit=visit, is_last=True, hops=1), (), {"data": result})
    message = timer_to_arm(
        row_scope, DONE, f"_post.{visit}", data, caller_context, row.timer_delivery, "message"
    )
    return message._replace(ordinal=-1 - int(visit, 16) % 2**52)  # no other timer has these


def hand_over(timers: TimerManager, row: Any, message: NewTimer, *, at_once: bool) -> None:
    if at_once:
        if (delay := _try_step(timers, row, message)) is None:
            return
        message = message._replace(delay_ms=delay // timedelta(milliseconds=1))
    if (job := timers._schedule(message)).key_scope:  # a deleted row has had this scope
        timers.filter(pk=job.pk).update(key_scope=None)


def _try_step(timers: TimerManager, unlocked: Any, message: NewTimer) -> timedelta | None:
    """Return `None` if the step was taken, and otherwise how long the message has to wait."""
    # An event that is due already, such as a posted cancel, has its turn first.
    is_quiet = store_for(timers.db).nothing_is_due(message.scope)
    if (row := queries.lock_if_free(unlocked, timers.db, *is_quiet)) is None:
        return timedelta(0)
    try:
        with as_current(job := timers._unstored(message)):
            if status_of(row) != "active":
                return timedelta(0)
            answer = row.on_timer(fired_event(message.scope, job.effect))
    except Exception as error:  # the step is rolled back, and its message reports and retries it
        logger.debug("The result for %r waits, after %s.", message.scope, type(error).__name__)
        return timedelta(0)
    return answer.delay if isinstance(answer, Snooze) else None
