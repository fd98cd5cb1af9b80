"""Which of a row's attributes are a machine's memory: those that a step has set or changed."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from django.db import models

from ._plain import Flattener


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


class RowVariables:
    """Create it before a step. What the row's `__init__` has set by then is not memory."""

    def __init__(self, row: NotesAssignments) -> None:
        self._row = row
        self._restored: set[str] = set()
        self._assigned = row._chart_assigned = set()
        self._at_start = {name: (value, _copy(value)) for name, value in self.attributes().items()}

    def attributes(self) -> dict[str, Any]:
        """The public ones, without fields and what Django and its apps cache beside them."""
        model = type(self._row)
        return {
            name: value
            for name, value in vars(self._row).items()
            if not name.startswith("_") and not hasattr(getattr(model, name, None), "__get__")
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
        return any(values.get(field.attname) is value for field in self._row._meta.fields)


def _copy(value: Any) -> Any:
    return Flattener()(value)
