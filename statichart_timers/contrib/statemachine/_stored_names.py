"""The names of states and events that rows and timers hold, for `timers_check`."""

from django.db.models import Q
from statemachine.graph import iterate_states

from ._chart_data import read_data
from ._charts import ChartClass, chart_class
from ._messages import DONE, RELAYED
from ._model import ChartModel

#: The rows that remember no state, told by how their `chart_data` starts.
HAS_NO_HISTORY = Q(chart_data__regex=r'^v[12]:\[\["dict","progress",\[[^]]*\],"history",\["dict"\]')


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


def needs_transition(event: str) -> bool:
    """A result gets its whole name only on arrival, and a relayed event is another machine's."""
    return event != DONE and not event.startswith(RELAYED)


def state_ids(chart: ChartClass) -> frozenset[str]:
    """The ids of all its states, nested states and history states included."""
    return frozenset(state.id for state in iterate_states(chart.states))


def stored_state_ids(scope: str, chart_states: str, chart_data: str) -> frozenset[str]:
    """The states that a row is in or remembers. Its chart has to have them all.

    `scope` only names the row in the `ChartError` for a `chart_data` that cannot be read.
    """
    history = read_data(scope, chart_data)["history"] if chart_data else {}
    return frozenset(chart_states.split()).union(*history.values())
