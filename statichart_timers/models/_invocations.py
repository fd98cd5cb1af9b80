"""The timer of a function that a row's machine has invoked.

It has a scope of its own, `shop.order:42#<visit>`, so that it holds up none of the row's timers.
That starts as the row's does, so a renamed model or tenant takes it along.
"""

from datetime import timedelta
from typing import Any

from ._arguments import timer_to_arm
from ._extras import Extras
from ._job import TimerManager
from ._timing import Timing


def invocation_scope(row_scope: str, visit: str) -> str:
    return f"{row_scope}#{visit}"


def split_invocation_scope(scope: str) -> tuple[str, str]:
    """The row's scope and the visit."""
    row_scope, _, visit = scope.rpartition("#")
    return row_scope, visit


def arm_invocation(
    timers: TimerManager, scope: str, function: Any, send_id: str, data: Any, caller_context: Any
) -> None:
    """`function` is a `TimerFunction`, whose module imports this package."""
    timer = timer_to_arm(scope, function.name, send_id, data, caller_context, function.delivery)
    timers._arm(timer, Timing(after=timedelta(0)), False, Extras().with_invocation())
