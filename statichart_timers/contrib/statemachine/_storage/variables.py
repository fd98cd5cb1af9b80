"""A machine's variables: its datamodel, and attributes of its instance, listeners and row."""

from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from django.db import models

from statichart_timers import InvalidTimer

from .._errors import ChartError
from .._interpreter.chart import Chart
from .._interpreter.run import LIBRARY_ATTRIBUTES, Run
from .chart_data import Stored, naming_variable, reporting_damage
from .plain import Flattener, Rebuilder

_UNSET = object()


class NotesAssignments(models.Model):
    """Comparing values would miss a step that assigns what the attribute holds already."""

    _chart_assigned: set[str] | None = None  # a set from the start of a step

    class Meta:
        abstract = True

    if not TYPE_CHECKING:  # or else a type checker would accept any misspelt attribute

        def __setattr__(self, name, value):
            if self._chart_assigned is not None:
                self._chart_assigned.add(name)
            super().__setattr__(name, value)


class Variables:
    """Create it before the machine's constructor runs."""

    def __init__(self, run: Run, row: NotesAssignments) -> None:
        self._run, self._row, self._of_row = run, row, _RowVariables(row)
        self._declared = _attributes_of_states(run.chart)
        #: The attribute names that each holder has had. A name that is here and is now missing was
        #: deleted by a step. One that is not here may be new in this deploy.
        self._had: dict[str, set[str]] = {}
        run.on_constructed = self.note_names

    def note_names(self) -> None:
        for kind, holder in self._holders().items():
            self._had.setdefault(kind, set()).update(self._attributes(holder))

    def restore(self, stored: Stored) -> None:
        run, holders, variables = self._run, self._holders(), stored.variables
        self.note_names()
        rebuild = Rebuilder(run.instance, run.instance.model, self._row)
        with reporting_damage(stored.scope):
            rebuilt = {
                kind: {name: rebuild(value) for name, value in values.items()}
                for kind, values in variables.items()
            }
            if run.chart.datamodel:  # format versions 1 and 2 have it here
                run.machine.unbound += rebuilt.get("machine", {}).pop("_unbound", ())
        if run.chart.datamodel:
            run.datamodel.restore(rebuilt.get("model", {}))
        for kind in holders.keys() & rebuilt.keys():  # a deploy may have removed a listener
            values, deleted = rebuilt[kind], stored.deleted.get(kind, ())
            vars(holders[kind]).update(values)
            if holders[kind] is self._row:
                self._of_row.note_restored(values)
            self._had[kind].update(values, deleted)
            for name in self._attributes(holders[kind]).keys() & deleted:
                del vars(holders[kind])[name]

    def store(self, stored: Stored) -> None:
        self._refuse_attributes_of_states()
        run, stored.deleted = self._run, {}
        variables = {"model": run.datamodel.variables()} if run.chart.datamodel else {}
        for kind, holder in self._holders().items():
            values = variables[kind] = self._attributes(holder)
            if gone := sorted(self._had.get(kind, set()) - values.keys()):
                stored.deleted[kind] = gone
            if holder is self._row:
                variables[kind] = {k: v for k, v in values.items() if self._of_row.is_memory(k, v)}
        flatten, flat = Flattener(run.instance, run.instance.model, self._row), {}
        for kind, values in variables.items():
            flat[kind] = dict(values)
            for name, value in values.items():
                with naming_variable(stored.scope, kind, name):
                    flat[kind][name] = flatten(value)
        stored.set_variables(flat)

    def _holders(self) -> dict[str, object]:
        """The objects in whose attributes a machine can remember things. The model is first."""
        instance = self._run.instance
        shared = [self._row, *instance._class_listeners]
        holders = {} if self._run.chart.datamodel else {"model": instance.model}
        holders["machine"] = instance
        for listener in instance.active_listeners:
            if not any(listener is each for each in shared) and hasattr(listener, "__dict__"):
                kind = f"listener {type(listener).__name__}"
                while kind in holders:
                    kind += "+"
                holders[kind] = listener
        if instance.model is not self._row:
            holders["row"] = self._row
        return holders

    def _attributes(self, holder: object) -> dict[str, Any]:
        """The holder's attributes, without those of Django and of python-statemachine."""
        instance = self._run.instance
        if holder is self._row:
            return self._of_row.attributes()
        own = {instance.state_field} if holder is instance.model else ()
        skipped = LIBRARY_ATTRIBUTES if holder is instance else own
        return {name: value for name, value in vars(holder).items() if name not in skipped}

    def _refuse_attributes_of_states(self) -> None:
        """A callback's `target` is the chart's own state, and `self.paid` is a view of it."""
        given = (state.declared for state in self._run.callbacks.given if state.declared)
        for seen in (*given, *self._run.views.values()):
            state, declared = self._run.chart.states[seen.id].declared, self._declared[seen.id]
            if vars(seen) == declared:
                continue
            for name, value in _public(seen).items():  # a view also caches what it has read
                was = declared.get(name, _UNSET)
                if value is not was and value != was and not hasattr(type(state), name):
                    for added in _public(state).keys() - declared.keys():
                        delattr(state, added)  # every row shares it, and so would a retry
                    vars(state).update(declared)
                    raise ChartError(
                        f"{self._run.chart.name} sets {name!r} on its state {seen.id!r}, which is "
                        "not stored. Set it on the machine or on the row."
                    )


@lru_cache(maxsize=256)
def _attributes_of_states(chart: Chart) -> dict[str, dict[str, Any]]:
    return {key: dict(vars(state.declared)) for key, state in chart.states.items()}


def _public(state: object) -> dict[str, Any]:
    return {name: value for name, value in vars(state).items() if name[0] != "_"}


class _RowVariables:
    """Those that a step has set or changed. What the row's `__init__` has set is not memory."""

    def __init__(self, row: NotesAssignments) -> None:
        self._row = row
        self._fields = {field.attname for field in row._meta.fields}
        self._restored: set[str] = set()
        self._assigned = row._chart_assigned = set()
        self._at_start = {name: (value, _copy(value)) for name, value in self.attributes().items()}

    def attributes(self) -> dict[str, Any]:
        """The public ones, without fields and what Django and its apps cache beside them."""
        model = type(self._row)
        return {
            name: value
            for name, value in vars(self._row).items()
            if not (name.startswith("_") or name in self._fields)
            and not hasattr(getattr(model, name, None), "__get__")
        }

    def note_restored(self, values: Mapping[str, Any]) -> None:
        self._restored.update(values)

    def is_memory(self, name: str, value: Any) -> bool:
        if name in self._restored or name in self._assigned or name not in self._at_start:
            return True
        original, copy = self._at_start[name]
        if value is not original:
            return True
        # After `self.old_tags = self.tags`, a change in place is an edit of the field.
        return not self._is_a_fields_value(value) and (_copy(value),) != (copy,)

    def _is_a_fields_value(self, value: Any) -> bool:
        values = vars(self._row)
        return any(values.get(name) is value for name in self._fields)


def _copy(value: Any) -> Any:
    with suppress(InvalidTimer):
        return Flattener()(value)
    return value  # too large to be stored, so it counts only if a step assigns it
