"""Setting the timers of invoked functions, stopping them, and waiting for those that run on."""

from collections.abc import Collection, Iterable
from datetime import timedelta
from typing import Any

from django.db.models import F, Min, Q, QuerySet

from statichart_timers import SendDelayed, Snooze, TimerFunction, current_timer
from statichart_timers.models import TimerJob, TimerManager

from ..._internals import (
    DURABLE,
    RowIsLocked,
    batches,
    clock,
    config,
    new_timer,
    store_for,
)
from .scopes import unfinished_under

_SOON, _WHILE_PENDING = timedelta(seconds=0.1), timedelta(minutes=1)
_CHUNK = 500

#: The `extras` of a long function that has begun. An attempt that is handed back leaves no error.
_BEGUN = DURABLE | {"begun": True}
#: `may_have_had_effect` is false for these, and they are no failure steps.
_UNSTARTED = Q(last_error="", run_at__lte=F("due_at")) & (
    Q(extras__isnull=True) | ~Q(extras__has_any_keys=["begun", "failure"])
)


def set_timers(
    timers: TimerManager,
    kind: str,
    name: str,
    function: TimerFunction[Any] | None,
    send_id: str,
    calls: Iterable[tuple[str, Any]],
    caller_context: Any,
) -> None:
    """Each of `calls` is a new scope and the `data` for it. The scope alone decides its key."""
    delivery = config().delivery(function.delivery if function else "default")
    own: dict[str, Any] = {}
    if function:
        own = {"runner": function._runner, "timeout": function.timeout or delivery.timeout}

    def timer(scope: str, data: Any) -> Any:
        effect = SendDelayed(
            event=name,
            delay_ms=0,
            send_id=send_id,
            ordinal=1,
            data=data,
            caller_context=caller_context,
        )
        return new_timer(scope, effect, delivery, kind)._replace(**own)

    for some in batches(calls, _CHUNK):
        new = [timer(*each) for each in some]
        jobs = timers._schedule_new(new) if len(new) > 1 else [timers._schedule(new[0])]
        if function and function._undo:
            # If a crash of the database lost its claim, it would pass for one that never started.
            timers.filter(pk__in=[job.pk for job in jobs]).update(extras=DURABLE)


def note_beginning(timers: TimerManager, job: TimerJob) -> None:
    timers.filter(pk=job.pk).update(extras=_BEGUN)


def may_have_had_effect(job: TimerJob) -> bool:
    """Whether an earlier attempt has failed, was lost or handed back, or has snoozed."""
    return bool(job.last_error or job.run_at > job.due_at or job.extras == _BEGUN)


def cancel_unstarted(timers: TimerManager, scope: str) -> None:
    """The others go on, since only their end can tell whether there is something to undo."""
    unstarted = timers.pending().filter(_UNSTARTED | Q(kind__in=("wait", "each")))
    found = unstarted.filter(unfinished_under([scope])).values_list("pk", flat=True)
    for some in batches(sorted(found), _CHUNK):
        unstarted.filter(pk__in=some)._mark_cancelled()


def alert_for_cancelled(timers: QuerySet[Any]) -> None:
    """Fail the calls with an undo that an operator cancelled after they may have had an effect."""
    calls = timers.filter(kind="invocation", state="cancelled", extras__has_key="durable")
    calls.exclude(_UNSTARTED).update(state="failed", superseded=True)


def has_unfinished(timers: TimerManager, scope: str) -> bool:
    return timers.filter(unfinished_under([scope])).exists()


def wait_for_attempts(timers: TimerManager, scopes: Collection[str]) -> Snooze | None:
    """If one of these invocations is running, the current timer waits as for a locked row."""
    if scopes and timers.filter(unfinished_under(scopes), state="executing").exists():
        return RowIsLocked()
    return None


def wait_for_end(timers: TimerManager, scopes: Collection[str]) -> Snooze | None:
    """How long the current timer waits, if one of them is running or has an attempt to come."""
    if not scopes:
        return None
    next_try = timers.filter(unfinished_under(scopes)).aggregate(at=Min("run_at"))["at"]
    if next_try is None:
        return None
    until = clock.to_utc(next_try) - store_for(timers.db).now()
    if until > timedelta(0):  # an operator may make it due sooner
        return Snooze(min(until + _SOON, max(patience(timers), _WHILE_PENDING)))
    return Snooze(min(patience(timers), max(-until / 4, _SOON)))


def patience(timers: TimerManager) -> timedelta:
    """The longer the current timer has waited, the less often it looks."""
    job, now = current_timer(), store_for(timers.db).now()
    return max((now - clock.to_utc(job.due_at)) / 4, _SOON) if job else _SOON
