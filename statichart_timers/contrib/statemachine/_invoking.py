"""The engine's part in invocations: which start and end in a step, and what they send back."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from statemachine import State, StateChart
from statemachine.event import BoundEvent
from statemachine.event_data import TriggerData
from statemachine.invoke import InvokeManager
from statemachine.transition import Transition

from statichart_timers import Failure

from ._engine import Engine
from ._errors import UnhandledFailure
from ._family import Family
from ._invokers import Start, handlers_of
from ._links import Invocation


class Microstep(NamedTuple):
    """One set of transitions. `event` is `None` for eventless ones, and for the first entry."""

    event: str | None
    exited: list[str]
    entered: list[str]


@dataclass(eq=False)
class Arrival(TriggerData):
    """An event, with what SCXML's `_event` says about where it comes from."""

    origin: str | None = None
    invoke_id: str | None = None
    invocation: Invocation | None = None
    #: Whether it is that invocation's result or failure.
    is_last: bool = False

    def __lt__(self, other: TriggerData) -> bool:
        # The library's queue sorts triggers, which compare only within one class.
        return (self.execution_time, self.sequence) < (other.execution_time, other.sequence)

    def __gt__(self, other: TriggerData) -> bool:
        return (self.execution_time, self.sequence) > (other.execution_time, other.sequence)


class _NoThreads(InvokeManager):
    def mark_for_invoke(self, *args: Any, **kwargs: Any) -> None:
        pass


class InvokingEngine(Engine):
    #: `None` for a machine that has no row.
    family: Family | None = None
    #: What the top-level final state has given as its `donedata`.
    result: Any = None
    #: What its parent has given a new child's `<data>` items.
    given: Mapping[str, Any] = {}

    def attach(self, machine: StateChart[Any]) -> Engine:
        super().attach(machine)
        self._invoke_manager = _NoThreads(self)
        #: The microsteps so far, without those that an error has undone.
        self.taken: list[Microstep] = []
        self._exited: list[str] = []
        self._entered: list[str] = []
        self._to_invoke: dict[str, State] = {}
        return self

    def halt(self) -> None:
        """Leave every state, as a machine does whose invocation is cancelled."""
        trigger = TriggerData(self.sm, event=BoundEvent("cancel.invoke", _sm=self.sm))
        states = sorted(self.sm.configuration, key=lambda state: -state.document_order)
        with self._processing:  # so that what a callback sends is queued, and never taken
            for state in states:
                self.clear_cache()  # type: ignore[no-untyped-call]
                args, kwargs = self._get_args_kwargs(Transition(state, []), trigger, source=state)
                on_error = self._on_error_handler()
                self.sm._callbacks.call(state.exit.key, *args, on_error=on_error, **kwargs)
                self.sm._config.discard(state)
        self.taken.append(Microstep("cancel.invoke", [state.id for state in states], []))
        self.running = False

    # Which states a microstep has left and entered.

    def _remove_state_from_configuration(self, state: State) -> None:
        self._exited.append(state.id)
        super()._remove_state_from_configuration(state)

    def _add_state_to_configuration(self, target: State) -> None:
        self._entered.append(target.id)
        super()._add_state_to_configuration(target)

    def _enter_states(self, transitions: Any, trigger_data: TriggerData, *args: Any) -> Any:
        """The library undoes a microstep that raises before this has returned."""
        self._entered = []
        result = super()._enter_states(transitions, trigger_data, *args)
        exited, self._exited = self._exited, []
        # An internal transition runs the entry callbacks of a state that it has not left.
        stayed = {state.id for state in args[1]}.difference(exited)
        entered = [each for each in dict.fromkeys(self._entered) if each not in stayed]
        event = trigger_data.event if trigger_data.event != "__initial__" else None
        self.taken.append(Microstep(event and str(event), exited, entered))
        for state_id in exited:
            self._to_invoke.pop(state_id, None)
        self._to_invoke |= {each.id: each for each in self.sm.configuration if each.id in entered}
        return result

    def microstep(self, transitions: list[Any], trigger_data: TriggerData) -> Any:
        self._exited, before = [], len(self.taken)
        result = super().microstep(transitions, trigger_data)
        if self.family:
            for step in self.taken[before:]:
                for invocation in list(self.family.links.invocations):
                    # Entering too, for one that was kept when its state was left.
                    if invocation.state in step.exited or invocation.state in step.entered:
                        self._leave(self.family, invocation)
        return result

    def _leave(self, family: Family, invocation: Invocation) -> None:
        family.end(invocation, self._caller_context)

    # Starting.

    def _run_macrostep(self) -> bool:
        """Invocations start once the machine is at rest, in the states that are still active."""
        took_events = super()._run_macrostep()
        while self._to_invoke and self.running and self.family and self.family.row.pk is not None:
            states, self._to_invoke = self._to_invoke.values(), {}
            for state in sorted(states, key=lambda state: state.document_order):
                self._invoke(self.family, state)
            if not self.internal_queue.is_empty():  # type: ignore[no-untyped-call]
                took_events |= super()._run_macrostep()
        return took_events

    def _invoke(self, family: Family, state: State) -> None:
        for position, handler in enumerate(handlers_of(self.sm, state)):
            start = Start(family, state.id, position, self._caller_context)
            try:
                start.declared(handler, type(self.sm))
            except Exception as error:
                self._handle_error(error, TriggerData(self.sm, event=None))

    # Ending.

    def _handle_final_state(self, target: State, on_entry_result: list[Any]) -> None:
        if target.parent is None:
            # As for `done.state`: `donedata=` is one of the callbacks that run on entry.
            for item in on_entry_result:
                if isinstance(item, dict) and isinstance(self.result, dict):
                    self.result = self.result | item
                elif item is not None:
                    self.result = item
        super()._handle_final_state(target, on_entry_result)

    def select_transitions(self, trigger_data: TriggerData) -> Any:
        transitions = super().select_transitions(trigger_data)
        if isinstance(trigger_data, Arrival) and trigger_data.is_last and not transitions:
            failure, invocation = trigger_data.kwargs.get("error"), trigger_data.invocation
            if invocation and isinstance(failure, Failure):
                raise UnhandledFailure(
                    f"{invocation.target!r}, which the state {invocation.state!r} of "
                    f"{self.scope!r} invoked, has failed with {failure.error_type}: "
                    f"{failure.message} (attempts: {failure.attempts}). No transition takes that "
                    "error.execution. Add one and retry this timer, or send the row an event."
                )
        return transitions
