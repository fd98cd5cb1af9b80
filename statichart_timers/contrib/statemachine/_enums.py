"""Enum members as the names of events, sends and states."""

from collections.abc import Callable, Iterable
from enum import Enum
from typing import Any, Self

from statemachine import State, StateChart


def name_of(name: Any) -> Any:
    """A member stands for its value if that is text, and otherwise for its name."""
    if not isinstance(name, Enum):
        return name
    return name.value if isinstance(name.value, str) else name.name


def event_name(event: Any, chart: type[StateChart[Any]]) -> Any:
    # For `Event(id=member)` the library takes `str(member)`, which can be "Action.PAY".
    if isinstance(event, Enum) and str(event) in chart._events:
        return str(event)
    return name_of(event)


def ids_of(state: State | Enum | str, chart: object) -> set[str]:
    """The ids that `state` can stand for. There is one, if the chart is a class that has it."""
    if not isinstance(state, Enum):
        return {state.id if isinstance(state, State) else state}
    by_value = getattr(chart, "states_map", {})
    for value in (state, state.value):
        if value in by_value:
            return {by_value[value].id}
    return {name_of(state), state.name}  # `States.from_enum` takes the names for ids


class ActiveStates(frozenset[str]):
    """A set of ids, in which `in` also finds a `State` or an enum member."""

    _get_chart: Callable[[], object]

    def __new__(cls, ids: Iterable[str], get_chart: Callable[[], object]) -> Self:
        states = super().__new__(cls, ids)
        states._get_chart = get_chart
        return states

    def __contains__(self, state: object) -> bool:
        if isinstance(state, Enum):
            return not self.isdisjoint(ids_of(state, self._get_chart()))
        return super().__contains__(state.id if isinstance(state, State) else state)

    def __repr__(self) -> str:
        return repr(frozenset(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return frozenset, (list(self),)
