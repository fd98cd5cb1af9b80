"""The names of states and events that rows and timers hold, for checks and for migrations."""

from django.db.models import Q
from statemachine.graph import iterate_states

from ._chart_data import read_data, write_data
from ._charts import ChartClass, chart_class
from ._model import ChartModel

#: The rows that remember no state, told by how their `chart_data` starts.
HAS_NO_HISTORY = Q(chart_data__regex=r'^v1:\[\["dict","progress",\[[^]]*\],"history",\["dict"\]')


def has_chart_per_row(model: type[ChartModel]) -> bool:
    return model.get_chart is not ChartModel.get_chart


def chart_of(host: ChartModel | type[ChartModel]) -> ChartClass:
    """The chart of a row, or of a model that has no chart per row. It may raise `ChartError`."""
    chart = host.get_chart() if isinstance(host, ChartModel) else host.chart
    return chart_class(chart, host.chart_trusted)


def takes_event(chart: ChartClass, event: str) -> bool:
    """Whether any transition could take the event, whatever its state and its guards."""
    return any(
        transition.match(event)
        for state in iterate_states(chart.states)
        for transition in state.transitions
    )


def state_ids(chart: ChartClass) -> frozenset[str]:
    """The ids of all its states, nested states and history states included."""
    return frozenset(state.id for state in iterate_states(chart.states))


def stored_state_ids(scope: str, chart_states: str, chart_data: str) -> frozenset[str]:
    """The states that a row is in or remembers. Its chart has to have them all.

    `scope` only names the row in the `ChartError` for a `chart_data` that cannot be read.
    """
    history = read_data(scope, chart_data)["history"] if chart_data else {}
    return frozenset(chart_states.split()).union(*history.values())


def rename_state(
    scope: str, chart_states: str, chart_data: str, old: str, new: str
) -> tuple[str, str]:
    """The two columns with a state, or a history state, renamed. It needs no model or chart.

    Raises `ValueError` if the row holds both ids, since the rename could not be reversed.
    """
    if not new.isprintable() or new.split() != [new]:
        raise ValueError(f"{new!r} cannot be the id of a state. Give one word, with no spaces.")
    data = read_data(scope, chart_data) if chart_data else {"history": {}}
    in_history = set(data["history"]).union(*data["history"].values())
    if old != new and {old, new} <= in_history.union(chart_states.split()):
        raise ValueError(f"{scope!r} holds the state {new!r} as well as {old!r}.")

    def renamed(state_id: str) -> str:
        return new if state_id == old else state_id

    if old in in_history:
        data["history"] = {
            renamed(key): [renamed(each) for each in ids] for key, ids in data["history"].items()
        }
        chart_data = write_data(scope, data)
    return " ".join(map(renamed, chart_states.split())), chart_data
