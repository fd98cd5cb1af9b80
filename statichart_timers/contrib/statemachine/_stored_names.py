"""The names of states and events that rows and timers hold, for checks and for migrations."""

from django.db.models import Q
from statemachine.graph import iterate_states

from ._chart_data import read_data, write_data
from ._charts import ChartClass, chart_class
from ._links import Links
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

    links = Links.from_data(data.get("family"))
    invoked = [each for each in links.invocations if each.state == old]
    for invocation in invoked:
        invocation.state = new
        # An id that we made starts with the state's, and so does the name of its `done.invoke`.
        # It stays if `idlocation` has put it in a variable.
        is_ours = invocation.id == f"{old}.{invocation.visit}"
        if is_ours and invocation.visit not in repr(data["variables"]):
            invocation.id = f"{new}.{invocation.visit}"
    if invoked:
        data["family"] = links.to_data()
    if invoked or old in in_history:
        data["history"] = {
            renamed(key): [renamed(each) for each in ids] for key, ids in data["history"].items()
        }
        chart_data = write_data(scope, data)
    return " ".join(map(renamed, chart_states.split())), chart_data


def rename_relatives(scope: str, chart_data: str, old: str, new: str) -> str:
    """The column with the scopes of a parent and of children moved from one start to another."""

    def moved(relative: str) -> str:
        return new + relative.removeprefix(old) if relative.startswith(old) else relative

    data = read_data(scope, chart_data)
    links = Links.from_data(data["family"])
    if links.parent:
        links.parent.scope = moved(links.parent.scope)
    for invocation in links.invocations:
        if invocation.kind == "child":
            invocation.target = moved(invocation.target)
    return write_data(scope, data | {"family": links.to_data()})
