"""Moving a machine to a state with no transition: `chart_move`, and `MoveChartState`.

A migration has no chart. So it writes the new state's id in place of the old one, and notes in
`Machine.moves` that this has yet to be entered. The next step does that, and `migrate` ends by
taking one.
"""

from collections.abc import Collection
from typing import Any

from .._errors import ChartError
from .._interpreter.chart import Chart, State, Transition
from .._interpreter.machine import Event, Machine
from .._interpreter.run import Run
from .stuck import dismiss_alerts


class Move:
    """Made before the interpreter, which refuses a machine whose states do not fit its chart."""

    def __init__(self, machine: Machine, chart: Chart, target: str | None) -> None:
        if target and machine.status != "active":
            raise ChartError(
                f"A machine of {chart.name} cannot move to {target!r}: it has "
                f"{'ended' if machine.status else 'not started. Save its row'}."
            )
        self._chart, self._is_wanted = chart, bool(target or machine.moves)
        if not self._is_wanted:
            return
        moves, machine.moves = machine.moves, {}
        unentered = [each for each in moves.values() if each]
        self._targets = list(dict.fromkeys([target] if target else unentered))
        if target:  # another region's move is not forgotten
            self._targets[:0] = [each for each in unentered if _is_beside(chart, each, target)]
        self._lost = [old for old, new in moves.items() if new]
        self._lost += [each for each in machine.states if each not in (*chart.states, *unentered)]
        self._states = [each for each in machine.states if each not in (*self._lost, *unentered)]
        machine.states = []
        machine.history = {
            key: ids for key, ids in machine.history.items() if _can_return(chart, key, ids)
        }

    def carry_out(self, run: Run, caller_context: Any) -> None:
        if not self._is_wanted:
            return
        interpreter, states = run.interpreter, self._chart.states
        interpreter.configuration = dict.fromkeys(states[each] for each in self._states)
        with run.step(caller_context), interpreter.intervention(Event("chart_move")):
            for invocation in (before := list(run.machine.invocations)):
                if not (invocation.is_left or interpreter.is_in(invocation.state)):
                    interpreter.cancel_invoke(invocation)
            for target in self._targets:
                if target not in states:
                    raise ChartError(
                        f"{interpreter.scope!r} cannot move to {target!r}: {self._chart.name} has "
                        f"no such state. It has {list(states)}."
                    )
                interpreter.jump(transition_to(states[target], interpreter.configuration))
                interpreter.taken[-1].exited[:0], self._lost = self._lost, []
            for invocation in before:
                if invocation not in run.machine.invocations:
                    dismiss_alerts(run.row, invocation)
            active = {state.id for state in interpreter.configuration}
            if misfits := self._chart.moved_states(active):
                raise ChartError(
                    f"{interpreter.scope!r} cannot move to {self._targets}: the state "
                    f"{misfits[0]!r} would still lack its parent or a child. Move to that one."
                )


def transition_to(target: State, active: Collection[State]) -> Transition:
    """From the nearest active state around it, so that other regions go on as they are."""
    around = list(target.proper_ancestors())

    def is_whole(state: State) -> bool:
        return all(
            each in active or each.parent is None for each in (state, *state.proper_ancestors())
        )

    source = next(each for each in around if each.kind != "parallel" and is_whole(each))
    return Transition(source, [target], is_internal=True)


def _is_beside(chart: Chart, first: str, second: str) -> bool:
    """Whether they are in different regions of a parallel state."""
    if first not in chart.states or second not in chart.states:
        return False
    one, other = chart.states[first], chart.states[second]
    around = (each for each in (one, *one.proper_ancestors()) if other.is_descendant(each))
    common = next(around)
    return common.kind == "parallel" and common is not one and not one.is_descendant(other)


def _can_return(chart: Chart, history_id: str, ids: list[str]) -> bool:
    """If not, the history state leads where it does while it remembers nothing."""
    holder = history_id in chart.states and chart.states[history_id].parent
    return bool(holder) and all(
        each in chart.states and chart.states[each].is_descendant(holder)  # type: ignore[arg-type]
        for each in ids
    )
