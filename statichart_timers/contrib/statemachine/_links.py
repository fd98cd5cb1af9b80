"""What a machine remembers of its parent and its invocations: `"family"` in `chart_data`.

This is a stored format. A scope is stored without its tenant, which all of a family share.
"""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal, Self

from .._internals import tenancy
from ._chart_data import read_data


@dataclass
class Invocation:
    #: Random, so that nothing meant for one visit of a state can reach another.
    visit: str
    #: SCXML's invokeid.
    id: str
    state: str
    #: Which of the state's invocations it is.
    position: int
    kind: Literal["function", "child", "timeout"]
    #: The function's name, the child's scope, or the timeout's event.
    target: str
    #: Its state was left, and what its child sent before that is still to be read.
    is_left: bool = False

    @property
    def send_id(self) -> str:
        """Of the timer of a function or a timeout."""
        return f"_invoke.{self.visit}"


@dataclass
class Parent:
    scope: str
    visit: str
    #: How many ancestors the child has.
    depth: int


@dataclass
class Links:
    parent: Parent | None = None
    invocations: list[Invocation] = field(default_factory=list)

    @classmethod
    def from_data(cls, stored: dict[str, Any] | None) -> Self:
        if not stored:
            return cls()
        parent = stored["parent"] and Parent(**stored["parent"])
        return cls(parent, [Invocation(**each) for each in stored["invocations"]])

    @classmethod
    def from_column(cls, scope: str, chart_data: str) -> Self:
        return cls.from_data(read_data(scope, chart_data).get("family") if chart_data else None)

    def to_data(self) -> dict[str, Any] | None:
        return asdict(self) if self.parent or self.invocations else None

    def find(self, visit: str | None) -> Invocation | None:
        return next((each for each in self.invocations if each.visit == visit), None)


def tenant_of(scope: str) -> str:
    """The prefix that makes a stored scope whole again."""
    return tenancy.current.prefix_in(scope)
