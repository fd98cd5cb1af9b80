"""A machine that is rebuilt from three columns for each step, and written back after it."""

from collections.abc import Collection
from dataclasses import asdict
from typing import Any, NamedTuple

from statemachine import State
from statemachine.orderedset import OrderedSet
from statemachine.state import InstanceState

from ._chart_data import read_data, write_data
from ._charts import ChartClass
from ._engine import Progress
from ._errors import ChartError
from ._machine import HOOKS, Machine
from ._plain import Flattener, Rebuilder

_LIBRARY_ATTRIBUTES = {
    *("model", "state_field", "start_configuration_values", "history_values"),
    *("_callbacks", "_config", "_engine", "_listeners", *HOOKS),
}
_UNSET = object()


class Columns(NamedTuple):
    chart_states: str
    chart_status: str
    chart_data: str


class StoredMachine(Machine):
    def __init__(self, chart: ChartClass, scope: str, row: object, hidden: Collection[str]) -> None:
        super().__init__(chart, scope, Progress(), row, hidden)
        self._columns: Columns | None = None
        self._history: dict[str, list[str]] = {}
        #: The names that each holder has had, to tell a deleted one from one that a deploy adds.
        self._had: dict[str, set[str]] = {}
        self._declared = {state.id: _public(state) for state in chart.states_map.values()}

    def start(self, caller_context: Any = None, **options: Any) -> None:
        super().start(caller_context, **options)
        self._note_names()

    def build_only(self) -> None:
        """Run the constructor, without entering a state or sending anything."""
        self.engine.restoring = True
        self.start()
        self.engine.restoring = False

    def restore(self, columns: Columns) -> None:
        data = read_data(self.engine.scope, columns.chart_data)
        self._columns, self._history = columns, data["history"]
        self.engine.progress = Progress(**data["progress"])
        self.build_only()
        rebuild = Rebuilder(self.instance, self.instance.model, self.row)
        holders = self._holders()
        for kind, stored in data["variables"].items():
            values = {name: rebuild(value) for name, value in stored.items()}
            if kind in holders:  # or else a deploy has taken that listener away
                vars(holders[kind]).update(values)
                self._had[kind].update(values, data["deleted"].get(kind, ()))
                for name in data["deleted"].get(kind, ()):
                    vars(holders[kind]).pop(name, None)

    def columns(self) -> Columns:
        self._refuse_attributes_of_states()
        flatten = Flattener(self.instance, self.instance.model, self.row)
        variables = {kind: self._variables(each) for kind, each in self._holders().items()}
        history = self.instance.history_values
        data = {
            "progress": asdict(self.engine.progress),
            "history": {key: [state.id for state in states] for key, states in history.items()},
            "variables": {
                kind: {name: flatten(value) for name, value in values.items()}
                for kind, values in variables.items()
            },
            "deleted": {
                kind: gone
                for kind, values in variables.items()
                if (gone := sorted(self._had.get(kind, set()) - values.keys()))
            },
        }
        return Columns(" ".join(self.states), self.status, write_data(self.engine.scope, data))

    def _on_start(self) -> bool:
        self._note_names()
        if self._columns:
            active = self._states_named(self._columns.chart_states.split())
            self._refuse_gaps(active)
            self.instance.configuration = OrderedSet(active)
            self.instance.history_values.update(
                {key: self._states_named(ids) for key, ids in self._history.items()}
            )
            self.engine.running = self._columns.chart_status == "active"
        return not self.engine.restoring

    def _hook_add_listener(self, listeners: Any, **options: Any) -> Any:
        if "_engine" in vars(self.instance) and self.engine._processing.locked():
            raise ChartError(
                f"A callback of {self.chart.name} calls add_listener(), and that listener would "
                "be gone by the next step. Name it in the chart's `listeners`."
            )
        return super()._hook_add_listener(listeners, **options)

    def _states_named(self, ids: list[str]) -> list[State]:
        states = {each.id: each for each in self.instance._config._instance_states.values()}
        for state_id in ids:
            if state_id not in states:
                raise ChartError(
                    f"{self.engine.scope!r} is in, or remembers, the state {state_id!r}, which "
                    f"{self.chart.name} does not have. Put the state back, or migrate the row."
                )
        return [states[state_id] for state_id in ids]

    def _refuse_gaps(self, active: list[State]) -> None:
        """A machine in a state that a deploy has moved, or given children, would be stuck."""
        ids = {state.id for state in active}
        for state in active:
            children = [child.id in ids for child in state.states] or [True]
            complete = all(children) if state.parallel else any(children)
            if not complete or (state.parent and state.parent.id not in ids):
                raise ChartError(
                    f"{self.engine.scope!r} is in {sorted(ids)}, and in {self.chart.name} the "
                    f"state {state.id!r} has a parent or children that are missing there. Put "
                    "the chart back, or migrate the row."
                )

    def _refuse_attributes_of_states(self) -> None:
        """A callback's `target` is the chart's own state, and `self.paid` is a view of it."""
        for view in self.instance._config._instance_states.values():
            state, declared = self.chart.states_map[view.value], self._declared[view.id]
            now = _public(state) | _public(view)  # a view also caches what it has read
            for name, value in now.items():
                was = declared.get(name, _UNSET)
                if value is not was and value != was and not hasattr(type(state), name):
                    for added in _public(state).keys() - declared.keys():
                        delattr(state, added)  # every row shares it, and so would a retry
                    vars(state).update(declared)
                    raise ChartError(
                        f"{self.chart.name} sets {name!r} on its state {view.id!r}, which is not "
                        "stored. Set it on the machine or on the row."
                    )

    def _holders(self) -> dict[str, object]:
        """The objects in whose attributes a machine can remember things. The datamodel is first."""
        shared = [self.row, *self.chart._class_listeners]
        holders = {"model": self.instance.model, "machine": self.instance}
        for listener in self.instance.active_listeners:
            if not any(listener is each for each in shared) and hasattr(listener, "__dict__"):
                kind = f"listener {type(listener).__name__}"
                while kind in holders:
                    kind += "+"
                holders[kind] = listener
        if self.instance.model is not self.row:
            holders["row"] = self.row
        return holders

    def _variables(self, holder: object) -> dict[str, Any]:
        def is_variable(name: str, value: object) -> bool:
            if holder is self.row:  # not its fields, nor what Django and its apps cache there
                return name[0] != "_" and not hasattr(getattr(type(holder), name, None), "__get__")
            if holder is self.instance:
                is_state = isinstance(value, InstanceState) and value.id == name
                return name not in _LIBRARY_ATTRIBUTES and not is_state
            return holder is not self.instance.model or name != self.instance.state_field

        return {name: value for name, value in vars(holder).items() if is_variable(name, value)}

    def _note_names(self) -> None:
        for kind, holder in self._holders().items():
            self._had.setdefault(kind, set()).update(self._variables(holder))


def _public(state: State) -> dict[str, Any]:
    return {name: value for name, value in vars(state).items() if name[0] != "_"}
