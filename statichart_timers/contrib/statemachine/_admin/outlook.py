"""What an event or a move would do to a machine. It is read from the chart, and not run."""

from collections.abc import Iterable, Iterator

from django.utils.translation import gettext

from ..._internals import printable, short_name
from .._interpreter.chart import State, Transition
from .._interpreter.machine import Invocation
from .._interpreter.transitions import EntrySet, compute_exit_set
from .._invocations.undoing import undo_in_words
from .._repair.stuck import Stuck
from .picture import shown_events, shown_invoke
from .workflow import Workflow


def active_states(workflow: Workflow) -> list[State]:
    states = workflow.chart.states
    return [states[each] for each in workflow.machine.states if each in states]


def events_it_takes(workflow: Workflow) -> list[str]:
    """Those that an active state names. An invocation's end, and an error, are not for sending."""
    transitions = (each for state in active_states(workflow) for each in state.transitions)
    names = (name.removesuffix(".*") for each in transitions for name in shown_events(each))
    return sorted({name for name in names if name.partition(".")[0] not in ("*", "done", "error")})


def label_of(workflow: Workflow, invocation: Invocation) -> str:
    state = workflow.chart.states.get(invocation.state)
    if state and invocation.position < len(state.invokes):
        return printable(shown_invoke(state.invokes[invocation.position]))
    return short_name(invocation.target) or invocation.kind


def label_of_stuck(workflow: Workflow, stuck: Stuck) -> str:
    if stuck.timer and stuck.timer.kind == "undo":
        return undo_in_words(stuck.timer.event)
    if stuck.invocation:
        return label_of(workflow, stuck.invocation)
    state = workflow.chart.states.get(stuck.state)
    invokes = (each for each in (state.invokes if state else ()) if each.label == stuck.label)
    return printable(next(map(shown_invoke, invokes), stuck.label))


def after_event(workflow: Workflow, event: str) -> Iterator[str]:
    """A line for each transition that may take it, in the order in which they are tried."""
    offered: dict[Transition, None] = {}
    for atomic in (each for each in active_states(workflow) if not each.children):
        states = (atomic, *atomic.proper_ancestors())
        for transition in (each for state in states for each in state.transitions):
            if transition.name_match(event):
                offered[transition] = None
                if not transition.guards:
                    break
    for transition in offered:
        guards = {"guards": printable(", ".join(transition.guards))}
        condition = gettext("If %(guards)s holds:") % guards if transition.guards else ""
        yield f"{condition} {after_transition(workflow, transition)}".strip()


def after_transition(workflow: Workflow, transition: Transition) -> str:
    if not transition.targets:
        return gettext("It stays where it is, and the transition's actions run.")
    chart, machine, active = workflow.chart, workflow.machine, active_states(workflow)
    history = {
        key: [chart.states[each] for each in ids if each in chart.states]
        for key, ids in machine.history.items()
    }
    left = compute_exit_set([transition], active, history)
    staying = {each for each in active if each not in left}
    entered = EntrySet([transition], staying, history).states_to_enter
    stays = {each.id for each in staying}
    names = {
        "left": _listed(each for each in machine.states if each not in stays),
        "entered": _listed(each.id for each in entered),
        "stopped": _listed(
            label_of(workflow, each) for each in machine.invocations if each.state not in stays
        ),
        "started": _listed(shown_invoke(each) for state in entered for each in state.invokes),
    }
    sentences = [gettext("It leaves %(left)s and enters %(entered)s.")]
    if names["stopped"]:
        sentences.append(gettext("It no longer waits for %(stopped)s."))
    if names["started"]:
        sentences.append(gettext("It starts %(started)s."))
    if any(each.kind == "final" and each.parent is chart.root for each in entered):
        sentences.append(gettext("That ends the workflow for good."))
    return " ".join(each % names for each in sentences)


def _listed(names: Iterable[str]) -> str:
    return printable(", ".join(names))
