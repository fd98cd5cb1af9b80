"""What a chart invokes today, beside what a stored machine has started."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from statichart_timers import TimerFunction

from .._interpreter.chart import Chart, Invoke, State
from .._interpreter.content import SCXML_TYPES
from .._interpreter.machine import Invocation, Machine, Timeout
from .._invocations.child import Child
from .._invocations.each import Each
from .._invocations.undo import Undo
from ..apps import TimerChartsConfig

#: A model's `chart_invokes`.
Entries = Mapping[str, Any]


class Slot(NamedTuple):
    """One thing that a state invokes."""

    state: State
    position: int
    invoke: Invoke
    #: That of its invocations. It is empty if an expression chooses what to invoke.
    kind: str
    #: The function's name, or how a child's scope starts.
    target: str = ""

    def fits(self, invocation: Invocation) -> bool:
        if invocation.state != self.state.id or self.kind not in ("", invocation.kind):
            return False
        if self.kind == "child":  # one that has ended has no target
            return not invocation.target or invocation.target.startswith(self.target)
        # Release 1.1.0 stored a timeout's event as its target.
        return self.kind in ("", "timeout") or invocation.target == self.target

    @property
    def place(self) -> str:
        """What `Machine.ended` has for it."""
        return Invocation("", "", self.state.id, self.position, self.kind, self.target).place  # type: ignore[arg-type]

    @property
    def own_id(self) -> str | None:
        """That of an SCXML `<invoke id="...">`."""
        return getattr(self.invoke.start, "id", None)

    @property
    def ends_its_state(self) -> bool:
        """Whether no machine can have had its result and still be in its state."""
        event = getattr(self.invoke.what, "event", None)
        event = event or f"done.invoke.{self.own_id or self.state.id + '.visit'}"
        states = (self.state, *self.state.proper_ancestors())
        offered = [each for state in states for each in state.transitions if each.name_match(event)]
        leaves = all(each.targets and not each.is_internal for each in offered)
        return leaves and any(each.cond is None and not each.guards for each in offered)


def slots_of(chart: Chart, state_ids: Iterable[str], entries: Entries) -> list[Slot]:
    return [
        Slot(state, position, invoke, *_identity(invoke, entries))
        for state in filter(None, map(chart.states.get, state_ids))
        for position, invoke in enumerate(state.invokes)
    ]


def _identity(invoke: Invoke, entries: Entries) -> tuple[str, str]:
    match what := entries.get(invoke.entry) if invoke.entry else invoke.what:
        case TimerFunction():
            return "function", what.name
        case Each():
            return "each", "" if isinstance(what._what, Child) else what._what.name
        case Undo():
            return "undo", ""
        case Timeout():
            return "timeout", ""
        case Child():
            return "child", f"{what._model_class()._meta.concrete_model._meta.label_lower}:"
    is_document = getattr(invoke.start, "type", None) in SCXML_TYPES
    return ("child", f"{TimerChartsConfig.label}.childchart:") if is_document else ("", "")


def is_invoked_now(invocation: Invocation, chart: Chart, entries: Entries) -> bool:
    slots = slots_of(chart, [invocation.state], entries)
    return invocation.is_left or any(slot.fits(invocation) for slot in slots)


class Comparison(NamedTuple):
    #: The invocations that have not ended and are as the chart has them.
    running: list[tuple[Slot, Invocation]]
    #: What the chart no longer invokes there.
    stale: list[Invocation]
    missing: list[Slot]


def compare(machine: Machine, slots: list[Slot]) -> Comparison:
    """`slots` are those of its active states."""
    live = [each for each in machine.invocations if not each.is_left]
    unpaired, running = [*live, *map(Invocation.at, machine.ended)], []
    for may_have_moved in False, True:  # a deploy may have put another before it
        slots, wanted = [], slots
        for slot in wanted:
            near = (each for each in unpaired if may_have_moved or each.position == slot.position)
            if (found := next(filter(slot.fits, near), None)) is None:
                slots.append(slot)
                continue
            unpaired.remove(found)
            running += [(slot, found)] if found.visit else []
    return Comparison(running, [each for each in unpaired if each.visit], slots)


def presume_ended(machine: Machine, chart: Chart, entries: Entries) -> None:
    """Release 1.1.0 did not note what has ended. In doubt, nothing is to be called twice."""
    machine.knows_ended = True
    _, stale, missing = compare(machine, slots_of(chart, machine.states, entries))
    changed = {each.state for each in stale}
    machine.ended += [
        slot.place for slot in missing if not (slot.ends_its_state or slot.state.id in changed)
    ]
