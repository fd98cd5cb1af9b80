"""A machine that is rebuilt from three columns for each step, and written back after it."""

from collections.abc import Collection
from dataclasses import asdict, replace
from typing import Any

from statemachine import State
from statemachine.orderedset import OrderedSet
from statemachine.state import InstanceState

from statichart_timers import Discarded, Event, Snooze

from ._chart_data import read_data, write_data
from ._charts import ChartClass, moved_states
from ._columns import Columns
from ._engine import Progress
from ._errors import ChartError, Snoozed
from ._family import Birth, Family
from ._links import Links
from ._machine import HOOKS, Machine
from ._messages import DONE, Route, route_of
from ._plain import Flattener, Rebuilder
from ._row_variables import NotesAssignments, RowVariables

_LIBRARY_ATTRIBUTES = {
    *("model", "state_field", "start_configuration_values", "history_values"),
    *("_callbacks", "_config", "_engine", "_listeners", *HOOKS),
}
_UNSET = object()


class StoredMachine(Machine):
    def __init__(
        self, chart: ChartClass, scope: str, row: NotesAssignments, hidden: Collection[str]
    ) -> None:
        super().__init__(chart, scope, Progress(), row, hidden)
        #: What a callback has returned in a timer's step.
        self.discarded: Discarded | None = None
        #: Its parent has cancelled it in the middle of its own step.
        self.must_halt = False
        self.family = self.engine.family = Family(row, Links())
        self._row_variables = RowVariables(row)
        self._columns: Columns | None = None
        self._history: dict[str, list[str]] = {}
        #: The attribute names that each holder has had. A name that is here and is now missing was
        #: deleted by a step. One that is not here may be new in this deploy.
        self._had: dict[str, set[str]] = {}
        self._declared = {state.id: _public(state) for state in chart.states_map.values()}

    def start(self, caller_context: Any = None, **options: Any) -> None:
        super().start(caller_context, **options)
        self._note_names()

    def adopt(self, birth: Birth) -> None:
        """Make it a child, before it starts."""
        self.family.links.parent = birth.parent
        self.engine.given = birth.values

    def fire(self, event: Event) -> None:
        route = route_of(event.data)
        if route is None:
            super().fire(event)
        elif route.target:
            with self.engine.step(event.caller_context):
                self.engine.relay(route.target, self._arrival(event), route)  # type: ignore[attr-defined]
                self.engine.processing_loop()
        else:
            self._receive(event, route)

    def _receive(self, event: Event, route: Route) -> None:
        invocation = self.family.links.find(route.visit)
        if route.visit and not invocation:
            self.discarded = Discarded("superseded")
            return
        event = replace(event, send_id=route.send_id, origin=route.origin)
        if invocation and route.is_last:
            self.family.end(invocation, event.caller_context)
            if event.name == DONE:
                event = replace(event, name=f"{DONE}.{invocation.id}")
        arrival = self._arrival(event)
        arrival.invocation, arrival.is_last = invocation, route.is_last
        arrival.invoke_id = invocation.id if invocation else route.invoke_id
        self._take(arrival, event.caller_context)

    def settle(self, was_running: bool, caller_context: Any) -> None:
        """After a step: a machine that has ended ends its invocations, and tells its parent."""
        if self.must_halt and self.engine.running:
            self.family.links.parent = None  # it hears no more
            with self.engine.step(caller_context):
                self.engine.halt()
        if not self.engine.running:
            self.family.end_all(caller_context)
            if was_running:
                self.family.report_done(self.engine.result, caller_context)

    def restore(self, columns: Columns) -> None:
        data = read_data(self.engine.scope, columns.chart_data)
        self._columns, self._history = columns, data["history"]
        self.engine.progress = Progress(data["progress"]["sends"], data["progress"]["ids"])
        self.family.links = Links.from_data(data.get("family"))
        self.build_only()
        rebuild = Rebuilder(self.instance, self.instance.model, self.row)
        holders = self._holders()
        for kind, stored in data["variables"].items():
            values = {name: rebuild(value) for name, value in stored.items()}
            if kind in holders:  # a deploy may have removed that listener
                vars(holders[kind]).update(values)
                if holders[kind] is self.row:
                    self._row_variables.note_restored(values)
                self._had[kind].update(values, data["deleted"].get(kind, ()))
                for name in data["deleted"].get(kind, ()):
                    vars(holders[kind]).pop(name, None)

    def columns(self) -> Columns:
        self._refuse_attributes_of_states()
        flatten = Flattener(self.instance, self.instance.model, self.row)
        holders = self._holders()
        history = self.instance.history_values
        data: dict[str, Any] = {
            "progress": asdict(self.engine.progress),
            "history": {key: [state.id for state in states] for key, states in history.items()},
            "variables": {
                kind: {name: flatten(value) for name, value in self._variables(holder).items()}
                for kind, holder in holders.items()
            },
            "deleted": {
                kind: gone
                for kind, holder in holders.items()
                if (gone := sorted(self._had.get(kind, set()) - self._attributes(holder).keys()))
            },
        }
        if family := self.family.links.to_data():
            data["family"] = family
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
        return super()._on_start()

    def _take_answer(self, answer: Snooze | Discarded, callback: str) -> None:
        if not self.engine.fired:
            super()._take_answer(answer, callback)
        elif isinstance(answer, Snooze):
            raise Snoozed(answer)
        else:
            self.discarded = answer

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
        if moved := moved_states(self.chart, ids):
            raise ChartError(
                f"{self.engine.scope!r} is in {sorted(ids)}, and in {self.chart.name} the "
                f"state {moved[0]!r} has a parent or children that are missing there. Put "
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
        """The attributes that are stored."""
        return {
            name: value
            for name, value in self._attributes(holder).items()
            if holder is not self.row or self._row_variables.is_memory(name, value)
        }

    def _attributes(self, holder: object) -> dict[str, Any]:
        """The holder's attributes, without those of Django and of python-statemachine."""
        if holder is self.row:
            return self._row_variables.attributes()

        def is_variable(name: str, value: object) -> bool:
            if holder is self.instance:
                is_state = isinstance(value, InstanceState) and value.id == name
                return name not in _LIBRARY_ATTRIBUTES and not is_state
            return holder is not self.instance.model or name != self.instance.state_field

        return {name: value for name, value in vars(holder).items() if is_variable(name, value)}

    def _note_names(self) -> None:
        for kind, holder in self._holders().items():
            self._had.setdefault(kind, set()).update(self._attributes(holder))


def _public(state: State) -> dict[str, Any]:
    return {name: value for name, value in vars(state).items() if name[0] != "_"}
