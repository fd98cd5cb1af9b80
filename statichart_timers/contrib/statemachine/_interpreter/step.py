"""The event loop of appendix D, under the standard's own names."""

import logging
from collections import deque
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any, Protocol
from uuid import uuid4

from statichart_timers import Cancel, InvalidTimer

from .._errors import CannotInvoke, ChartError, ContentError
from .chart import NO_VALUE, Block, Chart, Data, Expr, Invoke, State, Transition
from .datamodel import Datamodel
from .machine import Done, Effect, Event, Invocation, Machine, Microstep, Send, Stop
from .transitions import (
    EntrySet,
    compute_exit_set,
    document_order,
    is_in_final_state,
    select_transitions,
)

logger = logging.getLogger("statichart_timers.statemachine")

# A chart that never comes to rest would hold its row's lock for ever.
MOST_MICROSTEPS = 10_000

INITIAL = "__initial__"
ERROR = "error.execution"


class Outside(Protocol):
    """What carries out a machine's effects."""

    scope: str
    #: That of the `send` or the timer that is being taken.
    caller_context: Any
    #: The errors that no chart may handle.
    fatal: tuple[type[Exception], ...]

    def perform(self, effect: Effect) -> bool:
        """Return false for a `Send` to a machine that is not there."""

    def has_ended(self, invocation: Invocation) -> bool:
        """Whether a child has reached its final state."""


class Callbacks(Protocol):
    """The Python callbacks of a chart class, a row or a listener. They follow SCXML's content."""

    def begin(self, event: Event | None) -> None:
        """The calls that follow are for this event."""

    def allows(self, transition: Transition) -> bool: ...
    def ignored(self, event: Event) -> None: ...
    def before(self, transition: Transition) -> None: ...
    def moving(self, previous: Collection[State], new: Collection[State]) -> None: ...
    def exit(self, state: State, transition: Transition) -> None: ...
    def on(self, transition: Transition) -> None: ...
    def enter(self, state: State, transition: Transition) -> list[Any]: ...
    def on_default(self, default: Transition, state: State, transition: Transition) -> None: ...
    def after(self, transition: Transition) -> None: ...

    def failed(self, error: Exception) -> None:
        """A callback has raised outside a block. Raise that, or make an event of it."""


class Interpreter:
    """Runs `machine` on `chart`, and changes it in place. The effects go to `outside`."""

    def __init__(
        self,
        chart: Chart,
        machine: Machine,
        datamodel: Datamodel,
        callbacks: Callbacks,
        outside: Outside,
    ) -> None:
        self.chart, self.machine, self.datamodel = chart, machine, datamodel
        self._callbacks, self._outside = callbacks, outside
        self.scope, self.address = outside.scope, f"#_scxml_{outside.scope}"
        self.fatal: tuple[type[Exception], ...] = (ChartError, *outside.fatal)
        self.configuration = dict.fromkeys(self._states_named(machine.states))
        self.history_value = {
            key: self._remembered(key, ids) for key, ids in machine.history.items()
        }
        if moved := chart.moved_states(set(machine.states)):
            raise ChartError(
                f"{outside.scope!r} is in {sorted(machine.states)}, and in {chart.name} the state "
                f"{moved[0]!r} has a parent or children that are missing there. Put the chart "
                "back, or migrate the row."
            )
        self.internal_queue: deque[Event] = deque()
        self.external_queue: deque[Event] = deque()
        self.states_to_invoke: set[State] = set()
        #: The microsteps so far, without those that an error has undone.
        self.taken: list[Microstep] = []
        self.is_busy = False
        self._has_new_data = False
        self._microsteps = 0
        self._result: Any = None
        self._last_external: Event | None = None
        datamodel.attach(self)

    @property
    def running(self) -> bool:
        return self.machine.status == "active"

    def is_in(self, state_id: object) -> bool:
        return isinstance(state_id, str) and self.chart.states.get(state_id) in self.configuration

    # The ways in.

    def interpret(self, initial: Transition, event: Event, given: Mapping[str, Any]) -> None:
        """Start the machine. `given` is what a parent has for the top-level `<data>` items."""
        self.machine.status = "active"
        self._note_entries([self.chart.root.id])
        with self._processing():
            for item in self.chart.data:
                if self.chart.is_late_binding and item.state:
                    self.machine.unbound.append(item.id)
                    item = item._replace(value=NO_VALUE)
                elif item.id in given and not item.state:
                    item = item._replace(value=given[item.id])
                self._bind(item)
            for script in self.chart.scripts:
                with self.errors_as_events():
                    self.datamodel.run_global_script(script)
            self.datamodel.finish_set_up()
            self._callbacks.begin(event)
            self._change_states([initial], None)
            self._loop()

    def bind_new_data(self) -> None:
        """Give a stored machine the `<data>` items that a deploy has added."""
        for item in self.chart.data:
            if self.running and self.datamodel.lacks(item.id):
                self._has_new_data = True
                self._bind(item)

    def send(self, event: Event, target: str | None = None, delay_ms: int = 0) -> None:
        """Queue an event for this machine, or hand it to the outside."""
        if not (delay_ms or target):
            (self.external_queue if event.type == "external" else self.internal_queue).append(event)
            return
        if delay_ms and not self.running:
            return
        self.machine.sends += bool(delay_ms)
        if not self._outside.perform(Send(event, target, delay_ms, self.machine.sends)):
            error = ContentError(f"There is no machine {target!r} for {event.name!r}.")
            kwargs = {"error": error}
            self.send(Event("error.communication", (), kwargs, "platform", event.send_id))

    def cancel(self, send_id: Any) -> None:
        self.external_queue = deque(each for each in self.external_queue if each.send_id != send_id)
        with suppress(InvalidTimer):  # no timer can have such an id
            self._outside.perform(Cancel(send_id))

    def main_event_loop(self) -> None:
        """Take the queued events. Within a step this does nothing, as the loop already runs."""
        if self.is_busy:
            return
        if not self.running:
            self.external_queue.clear()
            return
        with self._processing():
            # A guard in Python may have changed its mind since the last step. A `cond` must not be
            # asked again without its `_event`.
            self._loop(is_at_rest=bool(self.chart.datamodel) and not self._has_new_data)

    def halt(self) -> None:
        """Leave every state, as a machine does whose invocation is cancelled."""
        with self._processing():
            self._callbacks.begin(Event("cancel.invoke"))
            states = sorted(self.configuration, key=document_order, reverse=True)
            self._callbacks.moving(states, ())
            self.exit_states({state: Transition(state) for state in states})
            self.taken.append(Microstep("cancel.invoke", [state.id for state in states], []))
            self.machine.status = "done"
            self._end()

    @contextmanager
    def intervention(self, event: Event) -> Iterator[None]:
        """Surrounds an operator's changes, after which the machine runs until it is at rest."""
        with self._processing():
            self.datamodel.event = event
            self._callbacks.begin(event)
            yield
            self._loop()

    def jump(self, transition: Transition) -> None:
        """Take a transition that the chart does not have."""
        self._change_states([transition], None)
        self._cancel_invocations(self.taken[-1])

    # The loop.

    @contextmanager
    def _processing(self) -> Iterator[None]:
        self.is_busy, self._microsteps = True, 0
        try:
            yield
        finally:
            self.is_busy = self._has_new_data = False
            self.internal_queue.clear()
            self.external_queue.clear()
            self.machine.states = [state.id for state in self.configuration]

    def _loop(self, is_at_rest: bool = False) -> None:
        if self.internal_queue or not is_at_rest:
            self.macrostep()
        while self.running and self.external_queue:
            self._take_external(self.external_queue.popleft())
            self.macrostep()
        if not self.running:
            self.exit_interpreter()

    def macrostep(self) -> None:
        """Run until the machine is at rest, and then start the invocations of the new states."""
        while self.running:
            self._count_microstep()
            if self.take(None):
                continue
            if self.internal_queue:
                event = self.datamodel.event = self.internal_queue.popleft()
                self.take(event)
            elif self.states_to_invoke:
                states, self.states_to_invoke = self.states_to_invoke, set()
                for state in sorted(states, key=document_order):
                    for position, invoke in enumerate(state.invokes):
                        self.invoke(state, position, invoke)
            elif self._have_all_regions_ended():
                self.machine.status = "done"
            else:
                return

    def _take_external(self, event: Event) -> None:
        self.datamodel.event = self._last_external = event
        if sender := event.invocation:
            if sender not in self.machine.invocations:
                return  # a transition without an event has just left its state
            if event.is_last:
                self.cancel_invoke(sender, event)
                self.machine.ended += [] if sender.is_left else [sender.place]
            if source := self._declaration(sender):
                self.execute_content(source.finalize)
        for invocation in self.machine.invocations:
            invoke = self._declaration(invocation)
            if invoke and invoke.autoforward and invocation.kind == "child":
                self.send(replace(event, invocation=None, is_last=False), f"#_{invocation.id}")
                event.is_taken = True
        if self.take(event):
            event.is_taken = True
        else:
            self._callbacks.ignored(event)

    def take(self, event: Event | None) -> bool:
        """Take the transitions that the event enables, and return whether there are any."""
        name = event.name if event else None

        def is_enabled(each: Transition) -> bool:
            if not (each.name_match(name) and self.condition_match(each.cond)):
                return False
            return self._callbacks.allows(each)

        self._callbacks.begin(event)
        if transitions := select_transitions(self._offered(event), self.history_value, is_enabled):
            self.microstep(transitions, name)
        elif event:
            self._report_unhandled(event)
        return bool(transitions)

    def _offered(self, event: Event | None) -> Collection[State]:
        """Where the search for transitions starts. It goes on outwards."""
        owner = self.chart.states.get(event.owner) if event and event.owner else None
        if owner is None or owner not in self.configuration:
            return self.configuration
        return [each for each in self.configuration if each is owner or each.is_descendant(owner)]

    def microstep(self, transitions: Sequence[Transition], event: str | None) -> None:
        previous = self.configuration.copy()
        try:
            for transition in transitions:
                self._callbacks.before(transition)
            self._change_states(transitions, event)
        except Exception as error:
            self.configuration = previous
            self.states_to_invoke.intersection_update(previous)
            self._callbacks.failed(error)
            return
        try:
            for transition in transitions:
                self._callbacks.after(transition)
        except Exception as error:
            self._callbacks.failed(error)
        self._cancel_invocations(self.taken[-1])

    def _change_states(self, transitions: Sequence[Transition], event: str | None) -> None:
        leaving = compute_exit_set(transitions, self.configuration, self.history_value)
        self._record_history(leaving)
        staying = {state: None for state in self.configuration if state not in leaving}
        entry = EntrySet(transitions, staying, self.history_value)
        self._callbacks.moving(list(self.configuration), [*staying, *entry.states_to_enter])
        self.exit_states(leaving)
        self.execute_transition_content(transitions)
        self.enter_states(entry)
        self.states_to_invoke.difference_update(leaving)
        self.states_to_invoke.update(state for state in entry.states_to_enter if state.invokes)
        exited, entered = (
            [state.id for state in each] for each in (leaving, entry.states_to_enter)
        )
        self.taken.append(Microstep(event, exited, entered))
        self._note_entries(entered)

    def _note_entries(self, ids: Sequence[str]) -> None:
        if self.chart.has_invocations:  # for `Undo(since=)`, which a later deploy may add
            self.machine.entered.update(dict.fromkeys(ids, self.machine.turn))

    def _record_history(self, leaving: Collection[State]) -> None:
        for state in leaving:
            for history in state.history:
                if history.kind == "deep history":
                    atomic = (each for each in self.configuration if not each.children)
                    remembered = [each for each in atomic if each.is_descendant(state)]
                else:
                    remembered = [each for each in self.configuration if each.parent is state]
                self.history_value[history.id] = remembered
                self.machine.history[history.id] = [each.id for each in remembered]

    def exit_states(self, states_to_exit: Mapping[State, Transition]) -> None:
        for state, transition in states_to_exit.items():
            for block in state.onexit:
                self.execute_content(block)
            self._callbacks.exit(state, transition)
            self.configuration.pop(state, None)

    def execute_transition_content(self, transitions: Sequence[Transition]) -> None:
        for transition in transitions:
            self.execute_content(transition.content)
            self._callbacks.on(transition)

    def enter_states(self, entry: EntrySet) -> None:
        for state, transition in entry.states_to_enter.items():
            self.configuration[state] = None
            for item in self.chart.data if self.machine.unbound else ():
                if item.state == state.id and item.id in self.machine.unbound:
                    self.machine.unbound.remove(item.id)
                    self._bind(item)
            for block in state.onentry:
                self.execute_content(block)
            results = self._callbacks.enter(state, transition)
            for default in entry.defaults.get(state, ()):
                self.execute_content(default.content)
                self._callbacks.on_default(default, state, transition)
            if state.kind == "final":
                self._reach_final_state(state, results)

    def _reach_final_state(self, state: State, results: list[Any]) -> None:
        """`results` are those of a class's entry callbacks, one of which is its `donedata`."""
        parent = state.parent
        if parent is None or (grandparent := parent.parent) is None:
            self.machine.status, self._result = "done", results
            return
        self.send(_done_event(parent, self._donedata(state) or results))
        if grandparent.kind == "parallel" and is_in_final_state(grandparent, self.configuration):
            self.send(_done_event(grandparent, results))

    def _donedata(self, state: State) -> list[Any]:
        with self.errors_as_events():
            return [state.donedata(self)] if state.donedata else []
        return []

    def _have_all_regions_ended(self) -> bool:
        """The standard would leave such a machine running, and its parent waiting for ever."""
        top = next(iter(self.configuration), self.chart.root)
        if not (top.kind == "parallel" and top.children):
            return False
        may_go_on = self.chart.datamodel and any(each.transitions for each in self.configuration)
        return not may_go_on and is_in_final_state(top, self.configuration)

    def exit_interpreter(self) -> None:
        """The final state stays in the configuration, to show how the machine has ended."""
        results = self._result or []
        for state in self.configuration:
            if state.kind == "final" and state.parent is self.chart.root:
                for block in state.onexit:
                    self.execute_content(block)
                results = self._donedata(state) or results
        self._end()
        self._outside.perform(Done(_result(results)))

    def _end(self) -> None:
        for event in self.internal_queue:
            self._report_unhandled(event)
        for invocation in list(self.machine.invocations):
            self.cancel_invoke(invocation)

    def _count_microstep(self) -> None:
        self._microsteps += 1
        if self._microsteps > MOST_MICROSTEPS:
            raise ChartError(
                f"The machine of {self.scope!r} has not come to rest after "
                f"{MOST_MICROSTEPS} microsteps, in {[state.id for state in self.configuration]}. "
                "Look for a loop of eventless transitions, errors or undelayed sends."
            )

    # Content and errors.

    def execute_content(self, block: Block) -> None:
        if block:
            with self.errors_as_events():
                for element in block:
                    element(self)

    def condition_match(self, cond: Expr | None) -> bool:
        if cond is None:
            return True
        with self.errors_as_events():
            return self.datamodel.is_true(cond)
        return False

    def _bind(self, item: Data) -> None:
        with self.errors_as_events():
            self.datamodel.declare(item.id, item.value)

    @contextmanager
    def errors_as_events(self) -> Iterator[None]:
        """An error in SCXML content is an event, which the chart is free to ignore."""
        try:
            yield
        except self.fatal:
            raise
        except ContentError as error:
            self.raise_error(error)
        except Exception as error:
            self.raise_error(ContentError(f"{type(error).__name__}: {error}"))

    def raise_error(self, error: Exception) -> None:
        """Queue `error.execution`. Unless the error is from SCXML content, it must be taken."""
        if isinstance(error, self.fatal):
            raise error
        event = Event(ERROR, kwargs={"error": error}, type="platform")
        if isinstance(error, ContentError):
            event.send_id = error.send_id
        else:
            event.if_unhandled = (
                ChartError(str(error)) if isinstance(error, CannotInvoke) else error
            )
        self.send(event)

    def _report_unhandled(self, event: Event) -> None:
        if event.if_unhandled:
            raise event.if_unhandled
        if event.type == "platform":
            error = event.kwargs.get("error")
            logger.warning("The chart of %r does not handle %r.", self.scope, error)

    # Invocations.

    def invoke(self, state: State, position: int, invoke: Invoke, visit: str = "") -> None:
        visit = visit or uuid4().hex[:16]
        invocation = Invocation(visit, f"{state.id}.{visit}", state.id, position)
        try:
            self._outside.perform(invoke.start(self, invocation))
        except Exception as error:
            self._callbacks.failed(error)
            self.internal_queue[-1].owner = state.id
        else:
            self.machine.invocations.append(invocation)

    def cancel_invoke(self, invocation: Invocation, answer: Event | None = None) -> None:
        self.machine.invocations.remove(invocation)
        self._outside.perform(Stop(invocation, answer))

    def _cancel_invocations(self, step: Microstep) -> None:
        """It follows the microstep, since one that an error undoes keeps its invocations."""
        changed = {*step.exited, *step.entered}  # entered too, for one that `is_left`
        ended = self.machine.ended
        ended[:] = [each for each in ended if Invocation.at(each).state not in changed]
        sender = self._last_external and self._last_external.invocation
        for invocation in [each for each in self.machine.invocations if each.state in changed]:
            # A child's last step may send an event and then end. If that event leaves the state,
            # the standard has `done.invoke` in the queue already, and takes it next.
            is_sender = invocation is sender and invocation.kind == "child"
            is_left = not self.is_in(invocation.state)
            if is_sender and is_left and self._outside.has_ended(invocation):
                invocation.is_left = True
            else:
                self.cancel_invoke(invocation)

    def _declaration(self, invocation: Invocation) -> Invoke | None:
        """`None` once its state was left, or if a deploy has removed it."""
        state = self.chart.states.get(invocation.state)
        if state is None or invocation.is_left or invocation.position >= len(state.invokes):
            return None
        return state.invokes[invocation.position]

    # Restoring.

    def _states_named(self, ids: Sequence[str]) -> list[State]:
        for state_id in ids:
            if state_id not in self.chart.states:
                raise ChartError(
                    f"{self.scope!r} is in, or remembers, the state {state_id!r}, which "
                    f"{self.chart.name} does not have. Put the state back, or migrate the row."
                )
        return [self.chart.states[state_id] for state_id in ids]

    def _remembered(self, history_id: str, ids: Sequence[str]) -> list[State]:
        states, history = self._states_named(ids), self.chart.states.get(history_id)
        holder = (history and history.parent) or self.chart.root
        for state in states:
            if state.is_history or not state.is_descendant(holder):
                raise ChartError(
                    f"{self.scope!r} remembers the state {state.id!r}, which in "
                    f"{self.chart.name} is not inside {holder.id!r}. Put the chart back, or "
                    "migrate the row."
                )
        parents = {state.parent for state in states}  # release 1.1.0 stored those too
        return [state for state in states if state not in parents]


def _arguments(results: Sequence[Any]) -> tuple[tuple[Any, ...], dict[str, Any] | None]:
    """Dicts with names for keys are merged, and of the other values the last counts."""
    args: tuple[Any, ...] = ()
    kwargs = None
    for each in results:
        if isinstance(each, dict) and all(isinstance(key, str) for key in each):
            kwargs = (kwargs or {}) | each
        elif each is not None:
            args = (each,)
    return args, kwargs


def _done_event(state: State, results: Sequence[Any]) -> Event:
    args, kwargs = _arguments(results)
    return Event(f"done.state.{state.id}", args, kwargs or {}, "internal")


def _result(results: Sequence[Any]) -> Any:
    args, kwargs = _arguments(results)
    return args[0] if args and kwargs is None else kwargs
