"""Selecting and entering states. Where the library differs from the standard, the standard wins."""

from collections.abc import Callable
from typing import Any

from statemachine import State
from statemachine.engines.base import StateTransition
from statemachine.engines.sync import SyncEngine
from statemachine.event_data import TriggerData
from statemachine.graph import iterate_states
from statemachine.orderedset import OrderedSet
from statemachine.transition import Transition


class StandardEngine(SyncEngine):
    """The parts of the standard's algorithm (appendix D) that the library does otherwise."""

    def _initial_transitions(self, trigger_data: TriggerData) -> list[Transition]:
        # One transition for each target would also enter each region's default state.
        states = {state.id: state for state in iterate_states(self.sm.states)}
        targets = [states[state_id] for state_id in self.sm.start_configuration_values]
        return [Transition(State(), targets, event="__initial__")]

    def _select_transitions(
        self, trigger_data: TriggerData, predicate: Callable[..., bool]
    ) -> OrderedSet[Transition]:
        # Of two transitions that conflict, the first wins. The library goes by order of entry.
        atomic = [state for state in self.sm.configuration if state.is_atomic]
        found = [
            self._first_transition_that_matches(state, trigger_data, predicate)
            for state in sorted(atomic, key=lambda state: state.document_order)
        ]
        return self._filter_conflicting_transitions(OrderedSet(filter(None, found)))

    def get_effective_target_states(self, transition: Transition) -> OrderedSet[State]:
        # A deep history holds compound states too, where the standard's holds only atomic ones.
        targets = super().get_effective_target_states(transition)
        if not any(target.is_history for target in transition.targets):
            return targets
        return OrderedSet(each for each in targets if not any(t.parent == each for t in targets))

    def _add_history_states_to_enter(
        self, info: StateTransition, state: Any, *entry: Any, **_: Any
    ) -> None:
        # The library would run the content of the transition that leads here a second time, and
        # enter only the first target of the default transition.
        default_history_content = entry[-1]
        if remembered := self.sm.history_values.get(state.id):
            innermost = [s for s in remembered if not any(t.parent == s for t in remembered)]
            targets = [StateTransition(info.transition, each) for each in innermost]
        else:
            targets = [StateTransition(t, each) for t in state.transitions for each in t.targets]
            default_history_content[state.parent.id] = targets[:1]
        for target in targets:
            self.add_descendant_states_to_enter(target, *entry)
        for target in targets:
            self.add_ancestor_states_to_enter(target, state.parent, *entry)

    def _check_root_final_state(self) -> None:
        # The library ends a machine once all regions of a top-level <parallel> are final, and the
        # standard does not. End it only if no transition could ever be taken.
        active = self.sm.configuration
        if any(not each.initial for state in active for each in state.transitions):
            self._root_parallel_final_pending = None
        super()._check_root_final_state()  # type: ignore[no-untyped-call]
