"""Which transitions are taken, and which states they leave and enter. Nothing here runs content.

The names are those of appendix D. No function looks at a state that is neither active nor on the
way to a target, so the size of a chart costs a step nothing.
"""

from bisect import bisect_right
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from operator import attrgetter

from .chart import State, Transition

HistoryValue = Mapping[str, Sequence[State]]

document_order = attrgetter("order")


def select_transitions(
    configuration: Iterable[State],
    history_value: HistoryValue,
    is_enabled: Callable[[Transition], bool],
) -> list[Transition]:
    enabled: dict[Transition, None] = {}
    for atomic in sorted((each for each in configuration if not each.children), key=document_order):
        states = (atomic, *atomic.proper_ancestors())
        offered = (transition for state in states for transition in state.transitions)
        if transition := next(filter(is_enabled, offered), None):
            enabled[transition] = None
    return remove_conflicting_transitions(enabled, history_value)


def remove_conflicting_transitions(
    enabled: Collection[Transition], history_value: HistoryValue
) -> list[Transition]:
    """Of two that would leave the same state, the inner one wins, or else the first.

    Two conflict if one's domain holds the other's. They come in document order, so the rivals of
    each are the last ones that were kept.
    """
    kept: dict[Transition, State] = {}
    for transition in enabled:
        if domain := get_transition_domain(transition, history_value):
            rivals = []
            for other, its_domain in reversed(kept.items()):
                if its_domain.last < domain.order:
                    break
                rivals.append(other)
                if not transition.source.is_descendant(other.source):
                    break
            if all(transition.source.is_descendant(each.source) for each in rivals):
                for rival in rivals:
                    del kept[rival]
                kept[transition] = domain
    return [each for each in enabled if each in kept or not each.targets]


def compute_exit_set(
    transitions: Iterable[Transition], configuration: Iterable[State], history_value: HistoryValue
) -> dict[State, Transition]:
    """The states in exit order, each with the transition that leaves it."""
    active, states_to_exit = sorted(configuration, key=document_order), {}
    for transition in transitions:
        if domain := get_transition_domain(transition, history_value):
            first = bisect_right(active, domain.order, key=document_order)
            end = bisect_right(active, domain.last, key=document_order)
            states_to_exit.update(dict.fromkeys(active[first:end], transition))
    return dict(sorted(states_to_exit.items(), key=lambda item: -item[0].order))


def get_transition_domain(transition: Transition, history_value: HistoryValue) -> State | None:
    source, targets = transition.source, get_effective_target_states(transition, history_value)
    if not targets:
        return None
    may_stay = source.parent is None or (transition.is_internal and source.is_compound)
    return find_lcca([source] * may_stay + list(source.proper_ancestors()), targets)


def find_lcca(candidates: Iterable[State], states: Collection[State]) -> State:
    """The least common compound ancestor. The root is the last candidate, and holds every state."""
    compound = (each for each in candidates if each.kind != "parallel")
    return next(each for each in compound if all(state.is_descendant(each) for state in states))


def get_effective_target_states(transition: Transition, history_value: HistoryValue) -> list[State]:
    targets: list[State] = []
    for state in transition.targets:
        if not (state.is_history and state.initial):
            targets.append(state)
        elif remembered := history_value.get(state.id):
            targets += remembered
        else:
            targets += get_effective_target_states(state.initial, history_value)
    return targets


def is_in_final_state(state: State, configuration: Collection[State]) -> bool:
    if state.kind == "parallel":
        return all(is_in_final_state(child, configuration) for child in reversed(state.children))
    return any(child in configuration for child in state.finals)


class EntrySet:
    """`computeEntrySet`. `staying` are the active states that the transitions do not leave."""

    def __init__(
        self,
        transitions: Iterable[Transition],
        staying: Collection[State],
        history_value: HistoryValue,
    ) -> None:
        self._staying, self._history_value = staying, history_value
        self._states: dict[State, Transition] = {}
        self._reached: set[State] = set()  # those states, and their ancestors
        #: `statesForDefaultEntry` and `defaultHistoryContent`: the transitions whose content
        #: follows a state's entry.
        self.defaults: dict[State, list[Transition]] = {}
        for transition in transitions:
            domain = get_transition_domain(transition, history_value)
            self._add_targets(transition, domain)
        #: The states in entry order, each with the transition that enters it.
        self.states_to_enter = dict(sorted(self._states.items(), key=lambda item: item[0].order))

    def _add_targets(self, transition: Transition, ancestor: State | None) -> None:
        for state in transition.targets:
            self.add_descendant_states_to_enter(state, transition)
        for state in get_effective_target_states(transition, self._history_value):
            self.add_ancestor_states_to_enter(state, ancestor, transition)

    def add_descendant_states_to_enter(self, state: State, transition: Transition) -> None:
        if not state.is_history:
            self._add(state, transition)
        if remembered := state.is_history and self._history_value.get(state.id):
            for each in remembered:
                self.add_descendant_states_to_enter(each, transition)
            for each in remembered:
                self.add_ancestor_states_to_enter(each, state.parent, transition)
        elif state.initial:
            holder = state.parent if state.is_history and state.parent else state
            self.defaults.setdefault(holder, []).append(state.initial)
            self._add_targets(state.initial, holder)
        else:
            self._add_regions(state, transition)

    def add_ancestor_states_to_enter(
        self, state: State, ancestor: State | None, transition: Transition
    ) -> None:
        for each in state.proper_ancestors(ancestor):
            if each not in self._states:
                self._add(each, transition)
                self._add_regions(each, transition)

    def _add_regions(self, state: State, transition: Transition) -> None:
        for region in state.children if state.kind == "parallel" else ():
            # On the way from a history state, the standard would give an active region two states.
            if region not in self._reached and region not in self._staying:
                self.add_descendant_states_to_enter(region, transition)

    def _add(self, state: State, transition: Transition) -> None:
        self._states.setdefault(state, transition)
        self._reached.update((state, *state.proper_ancestors()))
