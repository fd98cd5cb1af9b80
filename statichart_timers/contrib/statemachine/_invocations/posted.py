"""What becomes of a posted event that no active state takes.

One that is kept stays a pending timer, far in the future, and the machine lists its send id. A
later step gives it back its due time. So it is offered again in a step of its own, ahead of all
that was posted after it.
"""

from collections.abc import Collection
from datetime import timedelta
from hashlib import sha256
from reprlib import repr as brief
from typing import Any
from uuid import UUID

from django.db.models import F
from django.db.models.lookups import In

from statichart_timers import Discarded, Snooze

from ..._internals import DatabaseNow, IndexedScope, SnoozeKeepingWrites, batches, manager_for
from .._enums import event_name
from .._errors import ChartError
from .._interpreter.run import Run

UNEXPECTED = "unexpected"
_UNTIL_A_STEP = timedelta(days=30 * 365)


def dedup_id(event: str, key: object) -> str:
    """The send id that each repeat of an event gets."""
    if isinstance(key, bool) or not isinstance(key, str | int | UUID) or key == "":
        raise ChartError(f"dedup_key must be some text, an integer or a UUID, not {brief(key)}.")
    return "_post." + sha256(f"{event}\0{key}".encode(errors="surrogatepass")).hexdigest()


def keep_or_discard(run: Run, event: str, send_id: str, has_moved: bool) -> Discarded | Snooze:
    """The answer to its timer. If the machine `has_moved` since the offer, it gets another."""
    if run.running and has_moved:
        return SnoozeKeepingWrites(timedelta(0))
    kept, run.has_passed_over = run.machine.kept, run.running
    kept[:] = [each for each in kept if each != send_id]  # an operator may have made it due
    may_move = run.running and _may_yet_move(run)
    if not may_move:
        _discard_kept(run)
    if may_move or (run.running and _is_deferred(run, event)):
        run.machine.kept.append(send_id)
        return SnoozeKeepingWrites(_UNTIL_A_STEP)
    run.unexpected.append(event)
    return Discarded(UNEXPECTED)


def offer_again(run: Run) -> None:
    """Call it after a step. A machine that has ended discards what it has kept."""
    if not run.running:
        _discard_kept(run)
    elif not run.has_passed_over:  # or else nothing has changed for the others
        send_ids, run.machine.kept = run.machine.kept, []
        for some in batches(send_ids, 500):
            kept_timers(run.row, some).update(run_at=F("due_at"))


def is_kept(job: Any) -> bool:
    return bool(job.state == "scheduled" and job.run_at - job.due_at > _UNTIL_A_STEP / 2)


def kept_timers(row: Any, send_ids: Collection[str]) -> Any:
    return _messages(row).filter(send_id__in=send_ids).order_by("due_at", "pk")


def _messages(row: Any) -> Any:
    in_scope = In(IndexedScope("scope"), [row.timer_scope])
    return manager_for(row).filter(in_scope, kind="message", finished_at=None).pending()


def _may_yet_move(run: Run) -> bool:
    """Whether it has a function, or a kept event that has not had its offer yet."""
    if any(each.kind not in ("child", "timeout") for each in run.machine.invocations):
        return True
    offered = _messages(run.row).filter(state="scheduled", attempted_at__isnull=False)
    return bool(offered.filter(run_at=F("due_at")).exists())


def _discard_kept(run: Run) -> None:
    send_ids, run.machine.kept = run.machine.kept, []
    for some in batches(send_ids, 500):
        for job in (timers := kept_timers(run.row, some)).only("event", "send_id"):
            if run.running and _is_deferred(run, job.event):
                run.machine.kept.append(job.send_id)
            else:
                run.unexpected.append(job.event)
        timers.exclude(send_id__in=set(some).intersection(run.machine.kept)).update(
            state="discarded", discard_status=UNEXPECTED, finished_at=DatabaseNow()
        )


def deferred_names(model: Any, chart: Any) -> Collection[str]:
    named = [model.chart_defer] if isinstance(model.chart_defer, str) else model.chart_defer
    return [str(event_name(each, chart.declared)) for each in named]


def _is_deferred(run: Run, event: str) -> bool:
    """As in a transition, a name also stands for the longer ones that it starts."""
    return any(f"{event}.".startswith(f"{each}.") for each in deferred_names(run.row, run.chart))
