"""How `Undo` runs: one timer for each undo, which sets that of the next as it commits."""

from collections.abc import Collection
from functools import partial
from typing import Any

from django.utils.translation import gettext

from statichart_timers import Delivered, Discarded, Failure, SendDelayed, Snooze
from statichart_timers.models import HostTimers, TimerJob, TimerManager

from ..._internals import (
    Call,
    Findings,
    Group,
    Kind,
    config,
    envelope,
    find_function,
    find_function_or_none,
    register_kind,
    short_name,
)
from .._interpreter.machine import Invocation, Machine
from .._storage.calls import Calls, unpacked
from .functions import alert_for_cancelled, patience, set_timers, wait_for_end
from .kinds import Answer, InvocationKind, Invoked
from .scopes import invocation_scope, split_invocation_scope

_START, _FORGET = "start undoing", "forget calls"


def start_undoing(timers: TimerManager, row: Any, undo: Invocation, caller_context: Any) -> None:
    scope = invocation_scope(row.timer_scope, undo.visit)
    HostTimers(scope, timers, row.timer_delivery)._arm_kind(
        WaitKind.name, _START, undo.send_id, after="0s", caller_context=caller_context
    )


def forget_calls(timers: TimerManager, row: Any, running: Collection[str]) -> None:
    """The machine has ended. A function that is still running may yet add a call."""
    Calls(row.timer_scope, timers.db).forget_all()
    if not running:
        return
    visits = [split_invocation_scope(each)[1] for each in running]
    HostTimers(invocation_scope(row.timer_scope, "calls"), timers, row.timer_delivery)._arm_kind(
        WaitKind.name, _FORGET, _FORGET, after="0s", data=visits
    )


@register_kind
class WaitKind(Kind):
    """Waits for a machine's functions to end. Then it starts an `Undo`, or drops their calls."""

    name = "wait"

    def deliver(
        self, scope: str, effect: SendDelayed, failure: Failure | None, database: str
    ) -> Answer:
        if effect.event == _FORGET:
            return _forget(split_invocation_scope(scope)[0], effect.data, database)
        invoked = Invoked(scope, effect, database)
        if not (undo := invoked.invocation):
            return invoked.refusal or Discarded("superseded")
        earlier = _earlier(invoked.machine, undo)
        scopes = [invocation_scope(invoked.row_scope, each.visit) for each in earlier]
        if snooze := wait_for_end(invoked.timers, [*invoked.left, *scopes]):
            return snooze
        if any(each.kind == "undo" for each in earlier):  # it has failed, or is about to be done
            return Snooze(patience(invoked.timers))
        alert_for_cancelled(invoked.row.timers.all())
        _undo_next(invoked, undo)
        return Delivered()

    def row_scope(self, scope: str, event: str) -> str:
        return split_invocation_scope(scope)[0]

    def check(self, group: Group, model: Any, findings: Findings) -> None:
        """It names nothing that a deploy could remove."""


def _forget(row_scope: str, visits: Any, database: str) -> Answer:
    scopes = [invocation_scope(row_scope, each) for each in visits]
    if snooze := wait_for_end(TimerJob.objects.db_manager(database), scopes):
        return snooze
    Calls(row_scope, database).forget(visits)  # and no others: a new row may have this key
    return Delivered()


def _earlier(machine: Machine, undo: Invocation) -> list[Invocation]:
    """The invocations of other regions, or of the states around it, that it has to wait for."""

    def is_undone(each: Invocation) -> bool:
        function = find_function_or_none(each.target) if each.kind in ("function", "each") else None
        return bool(function and function._undo and each.turn >= undo.since)

    started = [each for each in machine.invocations if each.turn < undo.turn]
    return [each for each in started if each.kind == "undo" or is_undone(each)]


@register_kind
class UndoKind(InvocationKind):
    """Its event is the undo's name, and the number in its scope is the id of the call."""

    name, failed = "undo", "undo failed"

    def title(self, job: TimerJob) -> str:
        return undo_in_words(job.event)

    def prepare(self, scope: str, effect: SendDelayed, database: str) -> Call | Answer:
        invoked = Invoked(scope, effect, database)
        if hindrance := invoked.hindrance(outlives_state=True):
            return hindrance
        if (done := invoked.calls.to_undo(invoked.number)) is None:
            return Discarded("superseded")

        def go_on(result: object) -> None:
            invoked.calls.mark_undone(done.pk)
            invoked.record("undone")
            if invoked.invocation:
                _undo_next(invoked, invoked.invocation)

        undo, row = find_function(effect.event)._function, invoked.begin(outlives_state=True)
        call = partial(undo, row, invoked.event, unpacked(done.result))
        return Call(call, then=partial(self.conclude, invoked, go_on))


def undo_in_words(name: str) -> str:
    return gettext("undo of %(function)s") % {"function": short_name(name.removesuffix(".undo"))}


def _undo_next(invoked: Invoked, undo: Invocation) -> None:
    if (call := invoked.calls.left_to_undo(undo.since, undo.turn).first()) is None:
        invoked.finish()
        return
    scope, timers = invocation_scope(invoked.row_scope, undo.visit, call.pk), invoked.timers
    data, _ = envelope.unpack(bytes(call.data), config().codec)
    function, context = find_function_or_none(call.undo), invoked.event.caller_context
    set_timers(timers, UndoKind.name, call.undo, function, undo.send_id, [(scope, data)], context)
    # The key belongs to the call, so that it is the same if another `Undo` has to try again.
    timers.filter(scope=scope).update(key_scope=f"undo:{call.visit}.{call.number}")
