"""What a row's step does to other rows and timers: it starts, ends and writes to its relatives.

A parent locks its children. A child only ever posts to its parent, so no lock is taken upwards.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from django.apps import apps

from statichart_timers import Failure, InvalidTimer, SendDelayed, TimerFunction

from ..._internals import find_function_or_none, manager_for, row_of, tenancy, timer_to_arm
from .._errors import CannotInvoke, ChartError, EndlessChart
from .._interpreter.chart import Chart
from .._interpreter.machine import (
    Document,
    Done,
    Effect,
    Entry,
    Event,
    Invocation,
    Machine,
    Parent,
    Send,
    Start,
    Stop,
    Timeout,
)
from .._readers import read_chart
from .._storage import calls
from .._storage.chart_data import read_data
from .._storage.timers import Timers, as_data
from ..apps import TimerChartsConfig
from . import functions, undoing
from .each import Each
from .invocable import INVOCABLE, can_undo, check_invocable
from .messages import DONE, FAILED, RELAYED, Route, message_data, post
from .scopes import invocation_scope, unfinished_under
from .undo import Undo

MOST_ANCESTORS = 16
_TIME_TO_FAN_OUT = 3600  # seconds; it may have to save 100,000 children
CHILDREN_REMEMBERED = 10


class Birth(NamedTuple):
    """What a child's first step gets from its parent."""

    parent: Parent
    #: The values of its `<data>` items, from `namelist` and `<param>`.
    values: Mapping[str, Any]
    #: What the parent has left running, which the child's functions wait for too.
    left: dict[str, int]


class Family(Timers):
    """Carries out the effects of a row's machine. `row` is a `ChartModel`."""

    reaches_others = True

    def __init__(self, row: Any, machine: Machine) -> None:
        super().__init__(row.timer_scope)
        self.row, self.machine, self.timers = row, machine, manager_for(row)
        #: Its parent has cancelled it. It ends once the step under way is over.
        self.must_halt = False
        self._tenant = tenancy.current.prefix_in(self.scope)

    def perform(self, effect: Effect) -> bool:
        match effect:
            case Start() | Done() if self.row.pk is None:
                pass  # a callback has deleted the row
            case Start():
                self._start(effect)
            case Stop(invocation, answer):
                self.stop(invocation, answer)
            case Done(result):
                self._report(DONE, {"data": result})
            case Send(target=str(), delay_ms=0):
                return self._send(effect)
            case _:
                return super().perform(effect)
        return True

    def has_ended(self, invocation: Invocation) -> bool:
        child = self.relative(invocation.target)
        return bool(child and child.chart_status == "done")

    def relative(self, stored_scope: str) -> Any:
        """The row, not locked, or `None` if it is gone."""
        try:
            return row_of(self._tenant + stored_scope, self.timers.db).first()
        except LookupError as error:
            raise ChartError(f"{self.scope!r} has lost a parent or a child: {error}") from None

    # Starting and ending.

    def _start(self, start: Start) -> None:
        what, invocation = start.what, start.invocation
        if isinstance(what, Entry):
            owner = self.row._chart_owner_row()
            if not isinstance(entry := owner.chart_invokes.get(what.name), INVOCABLE):
                raise CannotInvoke(no_such_entry(type(owner), what.name))
            what = entry
        machine = self.machine
        invocation.turn, machine.turn = machine.turn, machine.turn + 1
        self._forget_finished()
        if isinstance(what, TimerFunction):
            self._start_function(invocation, what, start.values or start.content)
        elif isinstance(what, Each):
            self._start_each(invocation, what, start)
        elif isinstance(what, Undo):
            self._start_undo(invocation, what)
        elif isinstance(what, Timeout):
            self._start_timeout(invocation, what)
        elif isinstance(what, Document):
            children: Any = apps.get_model(TimerChartsConfig.label, "ChildChart")
            self._start_child(invocation, children._for(self.row, what), start.values)
        else:
            self._start_child(invocation, what._new_row(self.row._chart_owner_row()), start.values)

    def _start_function(
        self, invocation: Invocation, function: TimerFunction[Any], data: Any
    ) -> None:
        invocation.kind, invocation.target = "function", function.name
        self.call(invocation, function, [(invocation_scope(self.scope, invocation.visit), data)])

    def call(
        self, invocation: Invocation, function: TimerFunction[Any], each: Iterable[tuple[str, Any]]
    ) -> None:
        name, send_id, context = function.name, invocation.send_id, self.caller_context
        try:
            with self.row._not_watching():
                functions.set_timers(
                    self.timers, "invocation", name, function, send_id, each, context
                )
        except InvalidTimer as error:
            raise ChartError(f"{self.scope!r} cannot invoke {name!r}: {error}") from None

    def _start_each(self, invocation: Invocation, each: Each, start: Start) -> None:
        """The rest is in `fan_out.py`."""
        check_invocable(each, self._chart())
        invocation.kind, invocation.target = "each", each._target
        entry = start.what.name if isinstance(start.what, Entry) else None
        scope, send_id = invocation_scope(self.scope, invocation.visit), invocation.send_id
        try:
            data, delivery = as_data((entry,), start.values), self.row.timer_delivery
            timer = timer_to_arm(scope, "start each", send_id, data, self.caller_context, delivery)
        except InvalidTimer as error:
            raise ChartError(f"{self.scope!r} cannot start {each!r}: {error}") from None
        timeout = timer.timeout and max(timer.timeout, _TIME_TO_FAN_OUT)
        self.timers._schedule(timer._replace(kind="each", timeout=timeout))

    def _start_undo(self, invocation: Invocation, undo: Undo) -> None:
        check_invocable(undo, self._chart())
        invocation.kind = "undo"
        if since := undo._since_id:
            # Without the root's entry, the machine is older than its notes, and so is that entry.
            never = invocation.turn if "" in self.machine.entered else 0
            invocation.since = self.machine.entered.get(since, never)
        undoing.start_undoing(self.timers, self.row, invocation, self.caller_context)

    def _start_timeout(self, invocation: Invocation, timeout: Timeout) -> None:
        invocation.kind = "timeout"
        self.row.timers.arm(
            timeout.event or DONE,
            after=timeout.after,
            send_id=invocation.send_id,
            data=message_data(Route(visit=invocation.visit, is_last=True), kwargs={"data": None}),
            caller_context=self.caller_context,
        )

    def _start_child(self, invocation: Invocation, child: Any, values: Mapping[str, Any]) -> None:
        invocation.kind, invocation.target = "child", self.save_child(invocation, child, values)

    def save_child(
        self, invocation: Invocation, child: Any, values: Mapping[str, Any], item: int = -1
    ) -> str:
        """Save the new row, which takes its first step, and return its scope."""
        depth = self.machine.parent.depth + 1 if self.machine.parent else 1
        if depth > MOST_ANCESTORS:
            raise EndlessChart(
                f"The state {invocation.state!r} of {self.scope!r} would invoke a child more than "
                f"{MOST_ANCESTORS} levels deep. Does a chart invoke itself for ever?"
            )
        if tenancy.current.prefix_for(type(child)) != self._tenant:
            raise ChartError(
                f"{self.scope!r} and its child, a {child._meta.label}, must be in one schema. "
                "Put both apps in TENANT_APPS, or both in SHARED_APPS alone."
            )
        parent = Parent(self.scope.removeprefix(self._tenant), invocation.visit, depth, item)
        child._chart_birth = Birth(parent, values, dict(self.machine.left))
        child.save(using=self.row._state.db, force_insert=True, caller_context=self.caller_context)
        if child.pk is None:
            raise ChartError(f"The child of {self.scope!r} deleted itself in its first step.")
        scope = str(child.timer_scope).removeprefix(self._tenant)
        self.machine.children = [*self.machine.children, scope][-CHILDREN_REMEMBERED:]
        return scope

    def stop(self, invocation: Invocation, answer: Event | None = None) -> None:
        """Cancel it if it still runs. Whatever it has posted is dropped on arrival."""
        kind, visit = invocation.kind, invocation.visit
        if kind == "timeout":
            self.timers.cancel(self.scope, invocation.send_id)
            return
        if kind == "child":
            self._stop_child(invocation.target, visit)
            return
        function = find_function_or_none(invocation.target) if invocation.target else None
        has_undo = bool(function and function._undo) and calls.are_kept()
        self.machine.has_calls |= has_undo or kind == "each"
        if answer and answer.name.startswith(DONE):
            if kind == "each":
                answer.kwargs = {"data": self._calls().take_results(visit)}
        elif kind == "each" and not invocation.target:
            self.timers.cancel(invocation_scope(self.scope, visit), invocation.send_id)
            for child in self._calls().running_children(visit):
                self._stop_child(child, visit)
        else:
            self._stop_functions(invocation, may_run_on=has_undo or kind == "undo")

    def end(self) -> None:
        """The machine is over, and its invocations are stopped."""
        if self.machine.has_calls:
            self._forget_finished()
            own = invocation_scope(self.scope.removeprefix(self._tenant), "")
            running = [each for each in self.machine.left if each.startswith(own)]
            undoing.forget_calls(self.timers, self.row, running)
        self.machine.has_calls, self.machine.entered = False, {}

    def _stop_functions(self, invocation: Invocation, *, may_run_on: bool) -> None:
        scope = invocation_scope(self.scope, invocation.visit)
        is_active = self.machine.status == "active"
        if may_run_on and is_active and can_undo(self._chart(), self.row._chart_owner_row()):
            functions.cancel_unstarted(self.timers, scope)
        elif invocation.kind == "function":
            self.timers.cancel(scope, invocation.send_id)
        else:
            self.timers.filter(unfinished_under([scope])).cancel_pending()
        self._note_if_unfinished(scope, invocation.turn)

    def _stop_child(self, stored_scope: str, visit: str) -> None:
        """What a child leaves running is not to be overtaken either."""
        if (child := self.relative(stored_scope)) is None:
            return
        was_active = child.chart_status == "active"
        child._chart_end_invocation(visit, self.caller_context)
        if was_active and (child := self.relative(stored_scope)) is None:  # it went with its state
            self._note_if_unfinished(invocation_scope(self._tenant + stored_scope, ""), 0)
        else:
            left = read_data(stored_scope, child.chart_data).machine.left
            self.machine.left = left | self.machine.left

    def _note_if_unfinished(self, scope: str, turn: int) -> None:
        if functions.has_unfinished(self.timers, scope):
            self.machine.left[scope.removeprefix(self._tenant)] = turn

    def _forget_finished(self) -> None:
        left, self.machine.left = self.machine.left, {}
        for scope, turn in left.items():
            self._note_if_unfinished(self._tenant + scope, turn)

    def _calls(self) -> calls.Calls:
        return calls.Calls(self.scope, self.timers.db)

    def _chart(self) -> Chart:
        return read_chart(self.row.get_chart(), self.row.chart_trusted)

    # Writing.

    def report_failure(self, failure: Failure) -> None:
        self._report(FAILED, {"error": failure})

    def _report(self, event: str, kwargs: dict[str, Any]) -> None:
        if (link := self.machine.parent) and (parent := self.relative(link.scope)):
            if event == DONE and link.item >= 0:
                stored = calls.Calls(parent.timer_scope, self.timers.db)
                stored.end_child(link.visit, link.item, kwargs["data"])
                if not stored.count_down(link.visit):
                    return
            route = Route(visit=link.visit, is_last=True, origin=f"#_scxml_{self.scope}")
            try:
                post(parent, event, route, (), kwargs, self.caller_context)
            except InvalidTimer as error:
                raise ChartError(f"{self.scope!r} cannot give its result: {error}") from None

    def _send(self, send: Send) -> bool:
        """Post to one of SCXML's targets, and return whether there is such a machine."""
        event, (receiver, visit) = send.event, self._receiver(send.target or "")
        if receiver is None:
            return False
        route = Route(
            visit=visit,
            origin=event.origin,
            send_id=event.send_id,
            invoke_id=event.invoke_id,
            is_from_chart=True,
        )
        try:
            post(receiver, event.name, route, event.args, event.kwargs, self.caller_context)
        except InvalidTimer as error:
            raise ChartError(f"{self.scope!r} cannot send {event.name!r}: {error}") from None
        return True

    def _delayed(self, send: Send) -> SendDelayed:
        timer, event = super()._delayed(send), send.event
        if send.target is None:
            return timer
        route = Route(origin=event.origin, send_id=event.send_id, target=send.target)
        data = message_data(route, event.args, event.kwargs)
        return replace(timer, event=RELAYED + event.name, data=data)

    def _receiver(self, target: str) -> tuple[Any, str | None]:
        """The row and, if it is the parent, the invocation that this machine is to it."""
        own_tenant = f"#_scxml_{self._tenant}"
        if (parent := self.machine.parent) and target in ("#_parent", own_tenant + parent.scope):
            return self.relative(parent.scope), parent.visit
        for each in self.machine.invocations:
            if each.kind == "child" and target in (f"#_{each.id}", own_tenant + each.target):
                return self.relative(each.target), None
        if not (target.startswith("#_scxml_") and self.row.chart_trusted):
            return None, None
        try:
            row: Any = row_of(target.removeprefix("#_scxml_"), self.timers.db).first()
        except LookupError:
            return None, None
        is_live = hasattr(row, "chart_post") and row.timer_status() == "active"
        return row if is_live else None, None


def no_such_entry(model: Any, name: object) -> str:
    return (
        f'<invoke type="python"> names {name!r}, and {model.__name__}.chart_invokes has no timer '
        f"function, Child, Each or Undo of that name. It has {sorted(model.chart_invokes)}."
    )
