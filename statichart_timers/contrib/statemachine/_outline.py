"""A chart's states and transitions as plain values, for a list or a picture."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache

from statemachine import HistoryState, State
from statemachine.transition import Transition

from statichart_timers import TimerFunction

from ._charts import ChartClass
from ._scxml import ScxmlChart


@dataclass(frozen=True)
class Arrow:
    """A transition. One without targets leaves no state."""

    events: tuple[str, ...]
    guards: tuple[str, ...]
    targets: tuple[str, ...]


@dataclass(frozen=True)
class Box:
    """A state."""

    id: str
    #: `"state"`, `"final"`, `"parallel"`, `"history"` or `"deep history"`.
    kind: str
    is_initial: bool
    invokes: tuple[str, ...]
    arrows: tuple[Arrow, ...]
    children: tuple["Box", ...]


@lru_cache(maxsize=256)
def outline(chart: ChartClass) -> tuple[Box, ...]:
    """The top-level states."""
    initial = chart.start_configuration_values or [getattr(chart.initial_state, "value", None)]
    return _boxes(chart, chart.states, [chart.states_map.get(value) for value in initial])


def walk(boxes: Iterable[Box]) -> Iterator[Box]:
    """Each state, before those within it."""
    for box in boxes:
        yield box
        yield from walk(box.children)


def _boxes(
    chart: ChartClass, states: Iterable[State], initial: list[State | None]
) -> tuple[Box, ...]:
    """`initial` is where their parent starts, which may be deep inside one of them."""
    starts_in = {each.id for state in initial if state for each in (state, *state.ancestors())}
    return tuple(
        Box(
            state.id,
            _kind(state),
            state.id in starts_in and not (state.parent and state.parent.parallel),
            tuple(_invokes(chart, state)),
            tuple(_arrow(each) for each in state.transitions if not each.initial),
            _boxes(
                chart,
                [*state.states, *state.history],
                [target for each in state.transitions if each.initial for target in each.targets],
            ),
        )
        for state in states
    )


def _kind(state: State) -> str:
    if isinstance(state, HistoryState):
        return "deep history" if state.type.is_deep else "history"
    return "parallel" if state.parallel else "final" if state.final else "state"


def _arrow(transition: Transition) -> Arrow:
    events = [str(event) for event in transition.events]
    # The library gives `done_invoke_x` a second name, `done.invoke.x`, which is the one that fires.
    aliases = {name.replace(".", "_") for name in events if "." in name}
    stays = transition.internal and list(transition.targets) == [transition.source]
    return Arrow(
        tuple(name for name in events if name not in aliases),
        tuple(str(guard) for guard in transition.cond if not guard.is_convention),
        () if stays else tuple(target.id for target in transition.targets),
    )


def _invokes(chart: ChartClass, state: State) -> Iterator[str]:
    if issubclass(chart, ScxmlChart):
        yield from (each.python_name or "<invoke>" for each in chart._invokes.get(state.id, ()))
        return
    for spec in state.invoke:
        if not spec.is_convention:
            handler = getattr(spec.func, "_invoke_handler", spec.func)
            is_function = isinstance(handler, TimerFunction)
            yield handler.name.rpartition(".")[2] if is_function else str(handler)
