"""A failure that no transition takes, and calling a function again under the same key."""

from typing import Any

from django.db.models import Q, QuerySet

from statichart_timers import Discarded, current_timer

from ..._internals import DatabaseNow, LateCancel, manager_for, scope_starts_with
from .._errors import UnhandledFailure
from .scopes import invocation_scope

ENDED_BADLY = ("failed", "cancelled", "discarded")
IS_A_CALL = Q(extras__isnull=True) | ~Q(extras__has_key="failure")


def timers_of(row: Any, visit: str) -> QuerySet[Any]:
    """Those of an invocation's functions, with their failure steps."""
    return manager_for(row).filter(scope_starts_with(invocation_scope(row.timer_scope, visit)))


def unfinished_calls(row: Any, visit: str) -> QuerySet[Any]:
    """The timers of functions that have ended without a result."""
    return timers_of(row, visit).filter(IS_A_CALL, state__in=ENDED_BADLY)


def revive(timers: QuerySet[Any]) -> int:
    """`retry()`, also for what was cancelled or dismissed. Call it under the row's lock."""
    ids = timers.values("pk")
    LateCancel.objects.using(timers.db).filter(Q(job_id__in=ids) | Q(chain_id__in=ids)).delete()
    timers.filter(due_at__lte=DatabaseNow()).update(run_at=DatabaseNow())
    return timers.update(
        state="scheduled",
        attempts=0,
        discard_status="",
        superseded=False,
        finished_at=None,
        dismissed_at=None,
        suspended_at=None,
    )


def leave_unhandled(row: Any, error: UnhandledFailure) -> Discarded:
    """The step was rolled back. What raises the alert is the timer that is worth retrying."""
    calls, job = unfinished_calls(row, error.visit), current_timer()
    if job and job.last_error and job.attempts == 1:  # an operator has retried the message
        is_passed_on = revive(calls)
    else:
        is_passed_on = calls.filter(state="failed").update(dismissed_at=None, superseded=False)
    if not is_passed_on:
        raise error
    return Discarded("unhandled")
