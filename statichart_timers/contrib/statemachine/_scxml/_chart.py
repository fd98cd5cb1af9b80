"""The class of an SCXML chart, built from what the library's reader has read.

The library makes each state and each event an attribute, so an id such as `initial`, `name` or
`send` would replace one of its own. Here they are attributes only where the name is free.
"""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

from statemachine import HistoryState, State, StateChart
from statemachine.configuration import Configuration
from statemachine.io import actions, model
from statemachine.state import InstanceState
from statemachine.transition import Transition

from ._datamodel import Datamodel
from ._evaluator import Content, Evaluator
from ._invoke import Invoke

_Definition = model.State | model.HistoryState


class ScxmlChart(StateChart[Any]):
    _datamodel: ClassVar[Datamodel]
    _trusted: ClassVar[bool]
    #: These two are by the state's id.
    _invokes: ClassVar[Mapping[str, list[Invoke]]]
    _donedata: ClassVar[Mapping[str, Content]]

    __setattr__ = object.__setattr__  # the library's refuses `self.model = ...` beside a "model"

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("_"):
            for event in type(self)._events:
                if event == name:
                    return event.__get__(self, type(self))  # type: ignore[no-untyped-call]
            if name in self.states_map:
                return self._config._instance_states[name]
        raise AttributeError(f"{type(self).__name__} has no attribute, state or event {name!r}.")

    def _build_configuration(self) -> Configuration:
        views: dict[Any, State] = {}
        for state in self.states_map.values():
            views[state.id] = InstanceState(state, self, views)
        return Configuration(views, self.model, self.state_field, self.states_map)

    def prepare_event(self, *_: Any, **__: Any) -> dict[str, Any]:
        """The library passes what this returns to all content and callbacks."""
        return self._engine.system_variables()  # type: ignore[no-any-return]


class _State(State):
    def _init_states(self) -> None:
        for child in (*self.states, *self.history):
            child.parent = self
            if not hasattr(self, child.id):
                setattr(self, child.id, child)


def build_chart(
    definition: model.StateMachineDefinition,
    *,
    name: str,
    initial_ids: list[str],
    document_order: list[str],
    datamodel: Datamodel,
    invokes: Mapping[str, list[Invoke]],
    donedata: Mapping[str, Content],
    evaluator: Evaluator,
) -> type[ScxmlChart]:
    builder = _Builder(document_order, evaluator)
    top_states = builder.add_states(definition.states)
    for each in _all_definitions(definition.states):
        builder.add_transitions(each)

    chart: Any = type(ScxmlChart)(name, (ScxmlChart,), {})  # type: ignore[misc]
    chart._datamodel, chart._trusted, chart._abstract = datamodel, evaluator.trusted, False
    chart._invokes, chart._donedata = invokes, donedata
    for state in top_states:
        chart.states.append(state)
    for state in map(builder.states.__getitem__, document_order):
        if not state.is_history:
            chart.states_map[state.id] = state
        chart._events.update(dict.fromkeys(state.transitions.unique_events))
    chart.start_configuration_values = initial_ids or [top_states[0].id]
    chart.initial_state = builder.states[chart.start_configuration_values[0]]
    chart.final_states = [state for state in top_states if state.final]
    chart._check_final_states()
    chart._setup()
    chart._protected_attrs = set()  # it would hide `prepare_event`, if a state had that id
    return chart  # type: ignore[no-any-return]


class _Builder:
    def __init__(self, document_order: list[str], evaluator: Evaluator) -> None:
        self.states: dict[str, State] = {}
        self._positions = {state_id: n for n, state_id in enumerate(document_order, start=1)}
        self._evaluator = evaluator

    def add_states(self, definitions: Mapping[str, _Definition], top: bool = True) -> list[Any]:
        """The reader lists each `<state>` before any `<final>` or `<parallel>`, so sort them."""
        ids = sorted(definitions, key=self._positions.__getitem__)
        for state_id in ids:
            state = self.states[state_id] = self._state(definitions[state_id], top)
            state._set_id(state_id).document_order = self._positions[state_id]
        return [self.states[state_id] for state_id in ids]

    def add_transitions(self, definition: _Definition) -> None:
        source = self.states[definition.id]
        for each in definition.transitions:
            source.transitions.add_transitions(self._transition(source, each))
        if source.is_compound and not any(each.initial for each in definition.transitions):
            source.transitions.add_transitions(Transition(source, source.states[0], initial=True))

    def _state(self, definition: _Definition, top: bool) -> State:
        if isinstance(definition, model.HistoryState):
            return HistoryState(type=definition.type)
        on_entry, on_exit = self._blocks(*definition.onentry), self._blocks(*definition.onexit)
        if top and definition.final:  # a machine that ends leaves its last state (appendix D)
            on_entry, on_exit = on_entry + on_exit, []
        return _State(
            final=definition.final,
            parallel=definition.parallel,
            states=self.add_states(definition.states, top=False),
            history=self.add_states(definition.history, top=False),
            enter=on_entry,
            exit=on_exit,
        )

    def _transition(self, source: State, definition: model.Transition) -> Transition:
        targets = [self.states[state_id] for state_id in (definition.target or "").split()]
        inside = bool(targets) and all(target.is_descendant(source) for target in targets)
        content = self._blocks(definition.on)
        if definition.initial or source.is_history:
            content = [_with_errors_as_events(block) for block in content]
        cond = str(definition.cond or "").strip()
        return Transition(
            source,
            targets,
            event=(definition.event or "").split(),
            # Anywhere else, type="internal" means the same as "external" (section 3.13).
            internal=definition.internal and source.is_compound and inside,
            initial=definition.initial,
            cond=actions.Cond.create(cond or None, self._evaluator),
            on=content,
        )

    def _blocks(self, *blocks: model.ExecutableContent | None) -> list[Content]:
        return [
            actions.ExecuteBlock(each, self._evaluator) for each in blocks if each and each.actions
        ]


def _all_definitions(states: Mapping[str, model.State]) -> Iterator[_Definition]:
    for state in states.values():
        yield state
        yield from state.history.values()
        yield from _all_definitions(state.states)


def _with_errors_as_events(block: Content) -> Content:
    """For the content of `<initial>` and `<history>`, where the library would undo the entry."""

    def run(*args: Any, **kwargs: Any) -> None:
        kwargs["machine"]._engine.run_content(block, *args, **kwargs)

    return run
