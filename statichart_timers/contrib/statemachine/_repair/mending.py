"""The step that sets a row's invocations going again."""

from typing import Any

from .._errors import ChartError
from .._interpreter.machine import Event, Invocation
from .._interpreter.run import Run
from .._invocations.failed import IS_A_CALL, revive, timers_of, unfinished_calls
from .._invocations.family import Family
from .._invocations.messages import FAILED
from .._storage import calls
from .slots import Slot, compare, slots_of
from .stuck import dismiss_alerts, entries_of, lost_messages, stopped_timers, under_way


def mend(run: Run, family: Family, caller_context: Any, *, retries: bool) -> int:
    """Make the invocations what the chart says, and return how many were started or stopped.

    With `retries`, also run again those that have failed or were cancelled.
    """
    row, interpreter = family.row, run.interpreter
    if not run.running:
        return 0
    slots = slots_of(run.chart, run.machine.states, entries_of(row))
    running, stale, missing = compare(run.machine, slots)
    count = len(missing) + sum(each.state not in {s.state.id for s in missing} for each in stale)
    starts = [(slot, "") for slot in missing]
    if retries:
        busy = under_way([(row, invocation) for _, invocation in running])
        for slot, invocation in running:
            if invocation.visit in busy:  # the failed items of an `Each` need not wait for the rest
                count += bool(revive(unfinished_calls(row, invocation.visit).failed()))  # type: ignore[attr-defined]
                continue
            count += 1
            if not _run_again(row, invocation):
                _refuse_if_partly_done(family, slot, invocation)
                stale.append(invocation)
                # A function's idempotency key is made from its visit.
                starts.append((slot, invocation.visit if invocation.kind == "function" else ""))
    if stale or starts:
        with run.step(caller_context), interpreter.intervention(Event("chart_retry")):
            for invocation in stale:
                interpreter.cancel_invoke(invocation)
                dismiss_alerts(row, invocation)
            for slot, visit in starts:
                interpreter.invoke(slot.state, slot.position, slot.invoke, visit)
    return count


def _run_again(row: Any, invocation: Invocation) -> bool:
    """Return false if its timers are pruned, or it has none."""
    reports: Any = lost_messages(row, invocation, [FAILED])
    is_revived = bool(revive(stopped_timers(row, invocation)))
    # They are answered now, and are to raise no more alerts.
    reports.dismiss()
    timers_of(row, invocation.visit).dismiss()  # type: ignore[attr-defined]
    return is_revived


def _refuse_if_partly_done(family: Family, slot: Slot, invocation: Invocation) -> None:
    """Starting it anew must not repeat work that has succeeded. An `Undo` never does."""
    if invocation.kind == "child":
        has_succeeded = family.has_ended(invocation)
    else:
        timers = timers_of(family.row, invocation.visit)
        returned = timers.filter(IS_A_CALL, kind="invocation", state="delivered")
        is_kept = calls.are_kept() and calls.Calls(family.scope, timers.db).has(invocation.visit)
        has_succeeded = is_kept or returned.exists()
    if has_succeeded or invocation.kind == "each":
        raise ChartError(
            f"{family.scope!r} cannot retry {slot.invoke.label} in the state {slot.state.id!r}: "
            "some of it may be done, and a child or a timer that it needs is gone. Call "
            f"chart_move({slot.state.id!r}) to do all of it again, or move to another state."
        )
