"""A chart, whether a class or an SCXML file has declared it. Only its reader changes it."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple

from .._errors import ChartError

Kind = Literal["state", "parallel", "final", "history", "deep history"]
#: An element of executable content. It is called with the interpreter.
Content = Callable[[Any], Any]
#: An error in one element ends its block, and no other.
Block = Sequence[Content]


class Expr(str):
    """Text for the datamodel to work out. Any other value in a chart stands for itself."""

    __slots__ = ()


NO_VALUE = Expr("")


class Data(NamedTuple):
    id: str
    value: Any
    #: The id of the state that declares it, which is empty at the top of the chart.
    state: str


@dataclass(frozen=True)
class Invoke:
    label: str
    #: Takes the interpreter and the new invocation, and returns the effect that starts it.
    start: Callable[[Any, Any], Any]
    #: The name in `chart_invokes` that it stands for, if that is written out.
    entry: str | None = None
    autoforward: bool = False
    finalize: Block = ()
    #: What a chart class has given to `invoke=`.
    what: Any = None


@dataclass(eq=False, repr=False)
class Transition:
    source: "State"
    targets: Sequence["State"] = ()
    events: Sequence[str] = ()
    cond: Expr | None = None
    is_internal: bool = False
    content: Block = ()
    #: Its conditions as they are written, to be shown.
    guards: Sequence[str] = ()
    #: python-statemachine's object for it, which callbacks get.
    declared: Any = None

    @cached_property
    def _prefixes(self) -> tuple[str, ...]:
        names = ("" if each == "*" else each for each in self.events)
        tokens = (each.removesuffix(".*").removesuffix(".") for each in names)
        return tuple(each and f"{each}." for each in tokens)

    def name_match(self, event: str | None) -> bool:
        """`None` matches a transition that has no event."""
        return not self.events if event is None else f"{event}.".startswith(self._prefixes)


@dataclass(eq=False, repr=False)
class State:
    id: str
    kind: Kind = "state"
    parent: "State | None" = None
    children: list["State"] = field(default_factory=list)
    history: list["State"] = field(default_factory=list)
    transitions: list[Transition] = field(default_factory=list)
    #: Where a compound state starts, or where a history state leads while it remembers nothing.
    initial: Transition | None = None
    onentry: Sequence[Block] = ()
    onexit: Sequence[Block] = ()
    invokes: Sequence[Invoke] = ()
    donedata: Content | None = None
    declared: Any = None
    #: Its place in document order, and that of its last descendant.
    order: int = 0
    last: int = 0

    def __post_init__(self) -> None:
        if self.parent:
            (self.parent.history if self.is_history else self.parent.children).append(self)

    @property
    def is_history(self) -> bool:
        return self.kind in ("history", "deep history")

    @property
    def is_compound(self) -> bool:
        return self.kind != "parallel" and bool(self.children)

    @cached_property
    def finals(self) -> list["State"]:
        return [child for child in self.children if child.kind == "final"]

    def is_descendant(self, other: "State") -> bool:
        return other.order < self.order <= other.last

    def proper_ancestors(self, below: "State | None" = None) -> Iterator["State"]:
        """Its parent first. The last one is the root, unless they stop before `below`."""
        state = self.parent
        while state and state is not below:
            yield state
            state = state.parent


@dataclass(eq=False, repr=False)
class Chart:
    name: str
    #: The `<scxml>` element, which is never active. Its id is empty.
    root: State
    #: The name of an SCXML file's datamodel. A class has none.
    datamodel: str | None = None
    data: Sequence[Data] = ()
    scripts: Sequence[str] = ()
    is_late_binding: bool = False
    is_trusted: bool = False
    #: The SCXML files that it invokes, as far as they are written out.
    files: Sequence[Path] = ()
    #: The `StateChart` class, whose instance callbacks get as `machine`.
    declared: Any = None
    #: For the system check: what would be an error at run time, and what may be a mistake.
    errors: Sequence[str] = ()
    warnings: Sequence[str] = ()

    def __post_init__(self) -> None:
        #: By id, in document order, with the history states and without the root.
        self.states: dict[str, State] = {}
        self._number(self.root)
        for state in (self.root, *self.states.values()):
            state.initial = state.initial or _default_transition(state)
        for state in (self.root, *self.states.values()):
            for transition in filter(None, (state.initial, *state.transitions)):
                _check_targets(transition)

    @cached_property
    def has_invocations(self) -> bool:
        return any(state.invokes for state in self.states.values())

    def takes_event(self, event: str) -> bool:
        """Whether any transition could take the event, whatever its state and its guards."""
        states = self.states.values()
        return any(each.name_match(event) for state in states for each in state.transitions)

    def knows_event(self, event: str) -> bool:
        """Whether it could take the event, or forward it to a child."""
        invokes = (each for state in self.states.values() for each in state.invokes)
        return self.takes_event(event) or any(each.autoforward for each in invokes)

    def moved_states(self, active: Collection[str]) -> list[str]:
        """Those of the active states whose parent or children are not active as they must be."""
        inside: dict[State | None, list[State]] = {}
        states = [self.states[each] for each in active if each in self.states]
        for state in states:
            inside.setdefault(state.parent, []).append(state)

        def fits(state: State) -> bool:
            needed = len(state.children) if state.kind == "parallel" else bool(state.children)
            if state.parent is self.root:
                is_placed = len(inside[self.root]) == 1
            else:
                is_placed = bool(state.parent and state.parent.id in active)
            return is_placed and not state.is_history and len(inside.get(state, ())) == needed

        return sorted(state.id for state in states if not fits(state))

    def _number(self, state: State) -> None:
        for child in (*state.history, *state.children):
            if child.id in self.states or not is_valid_id(child.id):
                raise ChartError(
                    f"{self.name} has {1 + (child.id in self.states)} state(s) with the id "
                    f"{child.id!r}. States are stored by id, so each needs one of its own, with "
                    "no spaces."
                )
            self.states[child.id] = child
            child.order = len(self.states)
            self._number(child)
        state.last = len(self.states)


def is_valid_id(state_id: str) -> bool:
    return state_id.isprintable() and state_id.split() == [state_id]


def _default_transition(state: State) -> Transition | None:
    if state.is_compound:
        return Transition(state, state.children[:1])
    if not (state.is_history and (parent := state.parent)):
        return None
    # The standard requires one. Without it, start where the parent does.
    targets = (
        [each for each in parent.initial.targets if not each.is_history] if parent.initial else []
    )
    regions = parent.children if parent.kind == "parallel" else parent.children[:1]
    return Transition(state, targets or regions)


def _check_targets(transition: Transition) -> None:
    """Refuse targets that would leave a machine in an impossible set of states."""
    source = transition.source
    where = f"the state {source.id!r}" if source.id else "the chart"
    if transition is source.initial:
        holder = source.parent if source.is_history and source.parent else source
        if not transition.targets:
            raise ChartError(f"{where} has no state to start in.")
        for target in transition.targets:
            is_circle = source.is_history and target in holder.history
            if is_circle or not target.is_descendant(holder):
                raise ChartError(f"{where} cannot start in {target.id!r}: give a state inside it.")
    entered: dict[State, State] = {}
    for target in transition.targets:
        child = target
        for ancestor in target.proper_ancestors():
            is_choice = ancestor.kind != "parallel"
            if is_choice and entered.setdefault(ancestor, child) is not child:
                raise ChartError(
                    f"{where} leads to {entered[ancestor].id!r} and {child.id!r}, which cannot "
                    "both be active."
                )
            child = ancestor
