"""Reads a `StateChart` class. For an SCXML chart, it declares the class that callbacks expect."""

from collections.abc import Iterable
from datetime import timedelta
from functools import lru_cache
from typing import Any

import statemachine
from statemachine import HistoryState, StateChart
from statemachine.contrib.timeout import _Timeout
from statemachine.io.interpreter import Interpreter as LibraryLoader
from statemachine.states import States
from statemachine.transition import Transition as DeclaredTransition

from statichart_timers import InvalidTimer, TimerFunction, parse_duration

from .._enums import event_name
from .._errors import ChartError
from .._interpreter.callbacks import not_storable
from .._interpreter.chart import Chart, Invoke, Kind, State, Transition
from .._interpreter.content import python_delay
from .._interpreter.machine import Start, Timeout
from .._interpreter.run import StateView, instance_class
from .._invocations.child import Child
from .._invocations.invocable import INVOCABLE


@lru_cache(maxsize=256)
def read_class(cls: type[StateChart[Any]]) -> Chart:
    if isinstance(getattr(getattr(cls, "prepare_event", None), "__self__", None), LibraryLoader):
        raise ChartError(
            f"{cls.name} comes from python-statemachine's loader, whose machines share one "
            "datamodel set-up. Give the Path of the SCXML file instead."
        )
    for base in cls.__mro__:
        for event in vars(base).values():
            if isinstance(event, statemachine.Event) and event.delay:
                # The library does arithmetic on it before we see it.
                event.delay = python_delay(event.delay, event)
    root, states = State(""), {}

    def add_states(parent: State, children: Iterable[Any]) -> None:
        for each in children:
            state = states[id(each)] = State(each.id, _kind(each), parent, declared=each)
            specs = (spec for spec in each.invoke if not spec.is_convention)
            state.invokes = [_invoke(cls, state, spec.func) for spec in specs]
            add_states(state, [*each.states, *each.history])

    add_states(root, cls.states)
    for state in states.values():
        _add_transitions(state, states)
    first = [cls.states_map.get(each) for each in cls.start_configuration_values]
    targets = [states[id(each)] for each in first or [cls.initial_state] if id(each) in states]
    root.initial = Transition(root, targets) if targets else None
    views = {
        each.id: StateView(each)
        for each in cls.states_map.values()
        if each.id not in cls._events
        and each.id != "send"
        and not isinstance(getattr(cls, each.id, None), property)
    }
    return Chart(cls.name, root, declared=instance_class(cls, cls.__name__, views))


def _kind(state: Any) -> Kind:
    if isinstance(state, HistoryState):
        return "deep history" if state.type.is_deep else "history"
    return "parallel" if state.parallel else "final" if state.final else "state"


def _add_transitions(state: State, states: dict[int, State]) -> None:
    for each in state.declared.transitions:
        # A subclass adds its transitions to the states that it shares with this class.
        if not all(id(target) in states for target in each.targets):
            continue
        stays = each.internal and each.is_self and not state.children
        transition = Transition(
            state,
            () if stays else [states[id(target)] for target in each.targets],
            [str(event) for event in each.events],
            is_internal=each.internal,
            guards=[str(guard) for guard in each.cond],
            declared=each,
        )
        if not (each.initial or state.is_history):
            state.transitions.append(transition)
        elif state.initial is None and state.kind != "parallel":
            state.initial = transition


def _invoke(cls: type[StateChart[Any]], state: State, func: Any) -> Invoke:
    what = handler = getattr(func, "_invoke_handler", func)
    if isinstance(handler, _Timeout):
        try:
            after = parse_duration(timedelta(seconds=handler.duration), field="its duration")
        except (InvalidTimer, OverflowError, ValueError) as error:
            raise ChartError(f"{handler!r}: {error}") from None
        what = Timeout(after, handler.on and str(event_name(handler.on, cls)))
    elif isinstance(handler, Child):
        handler._model_class()
    elif not isinstance(handler, INVOCABLE):
        raise not_storable(cls.name, state.id, handler)
    label = handler.name.rpartition(".")[2] if isinstance(handler, TimerFunction) else str(handler)
    return Invoke(label, lambda _, invocation: Start(invocation, what), what=what)


def declare_class(chart: Chart) -> None:
    """Give an SCXML chart the library's states and transitions. They hold none of its content."""

    def declare(state: State) -> Any:
        if state.is_history:
            state.declared = HistoryState(type="shallow" if state.kind == "history" else "deep")
        else:
            state.declared = _DeclaredState(
                final=state.kind == "final",
                parallel=state.kind == "parallel",
                states=[declare(each) for each in state.children],
                history=[declare(each) for each in state.history],
            )
        state.declared._set_id(state.id)._setup()
        return state.declared

    top = {each.id: declare(each) for each in (*chart.root.children, *chart.root.history)}
    events: dict[Any, None] = {}
    for state in chart.states.values():
        for each in filter(None, (state.initial, *state.transitions)):
            targets = [target.declared for target in each.targets]
            is_initial = each is state.initial and not state.is_history
            each.declared = DeclaredTransition(
                state.declared, targets, None if is_initial else each.events, initial=is_initial
            )
            each.declared._setup()
            state.declared.transitions.add_transitions(each.declared)
            events.update(dict.fromkeys(each.declared.events))
    attributes = {
        "name": chart.name,
        "states": States(top),
        "states_map": {
            key: each.declared for key, each in chart.states.items() if not each.is_history
        },
        "_events": events,
        "_abstract": False,
        "__getattr__": _state_or_event,
        "__setattr__": object.__setattr__,  # the library's refuses `model` beside such a state
    }
    chart.declared = instance_class(StateChart, "ScxmlChart", attributes)


class _DeclaredState(statemachine.State):
    def _init_states(self) -> None:
        """Any id is valid, so a child is an attribute only where its name is free."""
        for child in (*self.states, *self.history):
            child.parent = self
            if not hasattr(self, child.id):
                setattr(self, child.id, child)


def _state_or_event(machine: Any, name: str) -> Any:
    if not name.startswith("_"):
        if name in machine._events:
            return statemachine.Event(id=name).__get__(machine, None)  # type: ignore[no-untyped-call]
        if name in machine.states_map:
            return machine._engine.views[name]
    raise AttributeError(f"{machine.name} has no attribute, state or event {name!r}.")
