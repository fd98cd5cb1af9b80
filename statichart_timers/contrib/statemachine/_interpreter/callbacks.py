"""Calls a chart's Python callbacks, with the arguments and in the order of python-statemachine.

The library looks up every callback of a chart for each new machine. Here a group of callbacks is
looked up when a step reaches it.
"""

from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import repeat
from operator import contains
from typing import Any

from statemachine import State as DeclaredState
from statemachine.callbacks import SpecReference
from statemachine.dispatcher import Listener, Listeners
from statemachine.event import BoundEvent
from statemachine.event_data import EventData, TriggerData
from statemachine.exceptions import InvalidDefinition, TransitionNotAllowed
from statemachine.transition import Transition as DeclaredTransition

from statichart_timers import Discarded, Snooze, TimerFunction

from .._errors import ChartError
from .chart import State, Transition
from .machine import Event
from .step import ERROR, INITIAL

_Arguments = tuple[tuple[Any, ...], dict[str, Any]]


class Names:
    """Stands in for `dir(obj)`, whose cost grows with the states and events of a chart."""

    def __init__(self, obj: object, hidden: Collection[str]) -> None:
        classes = obj.__mro__ if isinstance(obj, type) else type(obj).__mro__
        self._places = [set(vars(obj)), *map(vars, classes)]
        self._hidden = hidden

    def __contains__(self, name: str) -> bool:
        return any(map(contains, self._places, repeat(name))) and name not in self._hidden


class Callbacks:
    """`run` is the `Run` that they belong to, whose module imports this one."""

    def __init__(self, run: Any) -> None:
        self._run, self._instance = run, run.instance
        #: Each with whether it was added later, so that only callbacks given by name reach it.
        self._listeners: list[tuple[Listeners, bool]] = []
        self._found: dict[str, list[tuple[Any, Callable[..., Any]]]] = {}
        self._arguments: dict[tuple[int, int, int], _Arguments] = {}
        self._event: Event | None = None
        self._trigger: TriggerData | None = None
        self._moving: tuple[Collection[State], Collection[State]] = (), ()
        #: The states that callbacks see as active, where a legacy machine changes them all at once.
        self.shown: Collection[State] | None = None
        #: The states that callbacks were given.
        self.given: set[State] = set()

    def add_listeners(self, listeners: Iterable[Listener]) -> None:
        items = tuple(listeners)
        group = Listeners(items, _AnyOf(items))  # type: ignore[arg-type]
        self._listeners.append((group, bool(self._listeners)))
        self._found.clear()

    def check(self, states: Iterable[State]) -> None:
        """Look up every callback, so that one that is missing or cannot be stored shows at once."""
        for state in states:
            for group in groups_of(state):
                self._find(group)
            for spec, _ in self._find(state.declared.invoke):
                if spec.is_convention:
                    raise not_storable(self._run.chart.name, state.id, spec.func)

    # The interpreter calls these.

    def begin(self, event: Event | None) -> None:
        self._event, self._trigger, self.shown = event, None, None
        self._arguments.clear()

    def allows(self, transition: Transition) -> bool:
        self._call(transition.declared.validators, transition)
        for spec, guard in self._find(transition.declared.cond):
            args, kwargs = self._arguments_for(transition)
            try:
                if bool(self._answer(spec, guard, args, kwargs)) != spec.expected_value:
                    return False
            except Exception as error:
                self._caught(error)
                return False
        return True

    def ignored(self, event: Event) -> None:
        # A strict machine would also raise for a timer of a state that it has left.
        if not (self._instance.allow_event_without_transition or event.is_fired):
            raise TransitionNotAllowed(self._bound(event), self._instance.configuration)

    def before(self, transition: Transition) -> None:
        self._call(transition.declared.before, transition)

    def moving(self, previous: Collection[State], new: Collection[State]) -> None:
        self._moving = previous, new
        self._show(previous)

    def exit(self, state: State, transition: Transition) -> None:
        self._call(state.declared.exit, transition, source=state, catches=True)

    def on(self, transition: Transition) -> None:
        if not (declared := transition.declared):
            return
        self._call(declared.on, transition, catches=not self._is_error, is_on=True)
        # As in the library, an internal self-transition runs the state's entry callbacks again.
        is_self = declared.is_self and not transition.targets
        if is_self and self._instance.enable_self_transition_entries:
            self.enter(transition.source, transition)

    def enter(self, state: State, transition: Transition) -> list[Any]:
        self._show(self._moving[1])
        results = self._call(state.declared.enter, transition, target=state, catches=True)
        if self._run.chart.datamodel:
            return []  # the file has the `donedata`
        is_top = state.parent is self._run.chart.root
        return [each for each in results if is_top or each] if state.kind == "final" else []

    def on_default(self, default: Transition, state: State, transition: Transition) -> None:
        if default.declared and default.source.is_history:
            self._call(default.declared.on, default, is_on=True)
        elif default.declared:
            self._call(default.declared.on, transition, target=state)

    def after(self, transition: Transition) -> None:
        self.shown, declared = None, transition.declared
        target = declared.target and self._run.chart.states[declared.target.id]
        self._call(declared.after, transition, target=target)

    def failed(self, error: Exception) -> None:
        self.shown = None
        if self._is_error:  # or else it could go round for ever
            raise error
        self._caught(error)

    # Calling.

    @property
    def _is_error(self) -> bool:
        return bool(self._event and self._event.name == ERROR)

    def _caught(self, error: Exception) -> None:
        if isinstance(error, InvalidDefinition) or not self._instance.catch_errors_as_events:
            raise error
        self._run.interpreter.raise_error(error)

    def _show(self, states: Collection[State]) -> None:
        self.shown = states if self._instance.atomic_configuration_update else None

    def _call(
        self,
        group: Any,
        transition: Transition,
        *,
        source: State | None = None,
        target: State | None = None,
        catches: bool = False,
        is_on: bool = False,
    ) -> list[Any]:
        """With `catches`, an error in one callback becomes an event, and the others still run."""
        if not ((found := self._find(group)) or self._find(self._instance.prepare)):
            return []
        args, kwargs = self._arguments_for(transition, source, target)
        if is_on:
            previous, new = map(self._run.views_of, self._moving)
            kwargs = kwargs | {"previous_configuration": previous, "new_configuration": new}
        results = []
        for spec, callback in found:
            try:
                if spec.cond is None or spec.cond(*args, **kwargs):
                    results.append(self._answer(spec, callback, args, kwargs))
            except Exception as error:
                if not catches:
                    raise
                self._caught(error)
        return results

    def _answer(self, spec: Any, callback: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        self._run.write_state_field()
        result = callback(*args, **kwargs)
        if not isinstance(result, Snooze | Discarded):
            return result
        self._run.take_answer(result, str(spec))
        return None  # from a guard, that is a "no"

    def _arguments_for(
        self, transition: Transition, source: State | None = None, target: State | None = None
    ) -> _Arguments:
        key = id(transition), id(source), id(target)
        if key not in self._arguments:
            self.given.update(filter(None, (source, target, transition.source)), transition.targets)
            data = EventData(self._trigger_data(), transition.declared or _declare(transition))
            if target:
                data.state = data.target = target.declared
            if source:
                data.state = data.source = self._run.views[source.declared.value]
            kwargs = data.extended_kwargs | {"caller_context": self._run.outside.caller_context}
            prepare = self._find(self._instance.prepare)
            for more in [self._answer(*each, data.args, kwargs) for each in prepare]:
                kwargs.update(more)
            self._arguments[key] = data.args, kwargs
        return self._arguments[key]

    def _trigger_data(self) -> TriggerData:
        if self._trigger is None:
            event = self._event
            self._trigger = TriggerData(self._instance, self._bound(event) if event else None)
            if event:
                self._trigger.send_id, self._trigger.args = event.send_id, event.args
                self._trigger.kwargs = dict(event.kwargs)
        return self._trigger

    def _bound(self, event: Event) -> BoundEvent:
        declared = self._run.declared_event(event.name)
        name = declared.name if declared else event.name
        is_internal = event.type != "external"
        return BoundEvent(id=event.name, name=name, internal=is_internal, _sm=self._instance)

    def guards_pass(self, declared: Any, args: Any, kwargs: Any) -> bool:
        """For `enabled_events`, which counts a guard that raises as one that passes."""
        try:
            guards = self._find(declared.cond)
            return all(bool(call(*args, **kwargs)) == spec.expected_value for spec, call in guards)
        except Exception:
            return True

    def _find(self, group: Any) -> list[tuple[Any, Callable[..., Any]]]:
        """The callbacks of a group, such as a state's `enter`, in the order of their priorities."""
        if group.key not in self._found:
            found: dict[str, tuple[Any, Callable[..., Any]]] = {}
            for listeners, is_late in self._listeners:
                for spec in group:
                    if not is_late or spec.reference is SpecReference.NAME:
                        builders = list(listeners.build(spec))
                        if not (builders or is_late or spec.is_convention):
                            names = ", ".join(spec.names_not_found or [spec.attr_name])
                            raise InvalidDefinition(
                                f"{self._run.chart.name} names the callback {names!r}, which is "
                                "not on the chart, its model or a listener."
                            )
                        for key, build in builders:
                            found.setdefault(key, (spec, self._synchronous(spec, build())))
            self._found[group.key] = sorted(found.values(), key=lambda each: each[0].priority)
        return self._found[group.key]

    def _synchronous(self, spec: Any, callback: Callable[..., Any]) -> Callable[..., Any]:
        if getattr(callback, "is_coroutine", False) and not isinstance(spec.func, TimerFunction):
            raise ChartError(
                f"The callback {str(spec)!r} of {self._run.chart.name} is async, and a step runs "
                "inside one database transaction. Make it a plain function."
            )
        return callback


class _AnyOf:
    def __init__(self, listeners: Iterable[Listener]) -> None:
        self._listeners = listeners

    def __contains__(self, name: str) -> bool:
        return any(name in listener.all_attrs for listener in self._listeners)


def groups_of(state: State) -> Iterator[Any]:
    """The library's lists of the callbacks of a state and of its transitions."""
    yield from (state.declared.enter, state.declared.exit)
    for each in state.declared.transitions:
        yield from (each.validators, each.cond, each.before, each.on, each.after)


def not_storable(chart: str, state: str, handler: object) -> ChartError:
    return ChartError(
        f"State {state!r} of {chart} invokes {getattr(handler, '__name__', handler)!r}, which "
        "would run in a thread and cannot be stored. Invoke a @timer_function, a Child or a "
        "timeout(), or a list of them."
    )


def _declare(transition: Transition) -> DeclaredTransition:
    """The library's object for a transition that no chart has written, such as the first entry."""
    source, targets = transition.source.declared, [each.declared for each in transition.targets]
    return DeclaredTransition(source or DeclaredState(), targets, event=None if source else INITIAL)
