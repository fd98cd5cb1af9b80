"""The plain values that go into a step and come out of it: machine, events and effects."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path
from typing import Any, Literal, NamedTuple

from statichart_timers import Cancel


@dataclass
class Invocation:
    """Its fields are stored by name."""

    #: Random, so that nothing meant for one visit of a state can reach another.
    visit: str
    #: SCXML's invokeid.
    id: str
    state: str
    #: Which of the state's invocations it is.
    position: int
    kind: Literal["function", "child", "timeout", "each", "undo"] = "function"
    #: The function's name, or the child's scope. An `Each` of children has neither.
    target: str = ""
    #: Its state was left, and what its child sent before that is still to be read.
    is_left: bool = False
    #: Its place among the machine's invocations, and the first place that an `Undo` goes back to.
    turn: int = 0
    since: int = 0

    @property
    def send_id(self) -> str:
        """Of its timers."""
        return f"_invoke.{self.visit}"

    @property
    def place(self) -> str:
        """What is kept of it once it has ended."""
        function = "" if self.kind in ("child", "timeout") else self.target
        return f"{self.state} {self.position} {self.kind} {function}"

    @classmethod
    def at(cls, place: str) -> "Invocation":
        state, position, kind, function = place.split(" ", 3)
        return cls("", "", state, int(position), kind, function)  # type: ignore[arg-type]


@dataclass
class Parent:
    """Its fields are stored by name. The scope lacks the tenant, which a family shares."""

    scope: str
    visit: str
    #: How many ancestors the child has.
    depth: int
    #: Which item of an `Each` the child is, if any.
    item: int = -1


@dataclass
class Machine:
    """All that is kept from one step to the next, except the variables."""

    #: Empty until it has started.
    status: str = ""
    #: The ids of the active states, in the order of entry.
    states: list[str] = field(default_factory=list)
    #: What each history state remembers.
    history: dict[str, list[str]] = field(default_factory=dict)
    #: The ordinal of its last delayed send.
    sends: int = 0
    #: How many ids `idlocation` has asked for.
    ids: int = 0
    #: With late binding, the `<data>` items whose state has not been entered yet.
    unbound: list[str] = field(default_factory=list)
    parent: Parent | None = None
    invocations: list[Invocation] = field(default_factory=list)
    #: The send ids of the posted events that wait for a state to take them.
    kept: list[str] = field(default_factory=list)
    #: The `place` of each invocation that has ended while its state is still active. Release 1.1.0
    #: did not note them.
    ended: list[str] = field(default_factory=list)
    knows_ended: bool = True
    #: The states that a migration has taken away, each with the one that is yet to be entered for
    #: it. That is empty if the machine only remembered the state.
    moves: dict[str, str] = field(default_factory=dict)
    #: The `turn` of its next invocation, and what that was at the latest entry into each state.
    turn: int = 1
    entered: dict[str, int] = field(default_factory=dict)
    #: The invocations that had a function under way when they were stopped: the `turn` of each,
    #: by the start of its timers' scopes, without the tenant.
    left: dict[str, int] = field(default_factory=dict)
    #: Whether the table of calls may hold some of its own.
    has_calls: bool = False
    # Only the admin reads the rest.
    #: When its active states last changed, in seconds since 1970. It is 0 if that is not known.
    since: int = 0
    #: The scopes of the latest children that it has started, and of the parent that ended it.
    children: list[str] = field(default_factory=list)
    ended_by: str = ""

    def invocation(self, visit: str | None) -> Invocation | None:
        return next((each for each in self.invocations if each.visit == visit), None)


@dataclass(eq=False)
class Event:
    name: str
    args: tuple[Any, ...] = field(default=(), repr=False)
    kwargs: Mapping[str, Any] = field(default_factory=dict, repr=False)
    type: Literal["platform", "internal", "external"] = "external"
    send_id: str | None = None
    origin: str | None = None
    invoke_id: str | None = None
    #: The invocation that it comes from, and whether it is that one's result or failure.
    invocation: Invocation | None = None
    is_last: bool = False
    #: It comes from a timer, so nobody waits for an answer.
    is_fired: bool = False
    #: What the step raises if no transition takes the event.
    if_unhandled: Exception | None = None
    #: The state whose invocation has failed. No other region may take the event.
    owner: str | None = None
    #: A transition has taken it, or it was forwarded to a child.
    is_taken: bool = False

    @property
    def data(self) -> Any:
        """SCXML's `_event.data`."""
        if self.is_last and "data" in self.kwargs:  # callbacks get a result by that name
            return self.kwargs["data"]
        if self.kwargs:
            return self.kwargs
        return self.args[0] if len(self.args) == 1 else self.args or None


class Microstep(NamedTuple):
    """One set of transitions. `event` is `None` for eventless ones, and for the first entry."""

    event: str | None
    exited: list[str]
    entered: list[str]


# What a state can invoke, besides a timer function and a `Child`.


class Timeout(NamedTuple):
    after: timedelta
    #: `None` stands for `done.invoke`.
    event: str | None


class Entry(NamedTuple):
    """One of the model's `chart_invokes`."""

    name: str


class Document(NamedTuple):
    """An SCXML file or, with a `source`, the `<content>` of an `<invoke>` in that file."""

    path: Path
    source: str = ""


# The effects.


class Send(NamedTuple):
    """An event for later, or for the machine `target`. The `ordinal` numbers the former."""

    event: Event
    target: str | None = None
    delay_ms: int = 0
    ordinal: int = 0


class Start(NamedTuple):
    """Whoever carries it out fills in the invocation's `kind` and `target`."""

    invocation: Invocation
    what: Any
    #: From `namelist` and `<param>`, and from `<content>`.
    values: Mapping[str, Any] = {}
    content: Any = None


class Stop(NamedTuple):
    invocation: Invocation
    #: Its result or failure, if that is why. The results of an `Each` are filled in now.
    answer: Event | None = None


class Done(NamedTuple):
    """The machine has ended by itself, with this `donedata`."""

    result: Any


Effect = Send | Cancel | Start | Stop | Done
