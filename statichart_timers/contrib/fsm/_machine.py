"""What a model declares: its state fields, and which of its transitions are timed."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

from django.db import models
from django_fsm import FSMFieldMixin, FSMMeta, State, Transition

#: A row's states and the dates that its timers follow, by field name.
Values = Mapping[str, Any]


@dataclass(frozen=True)
class Timed:
    """A timed transition out of one source. Its method's name is its event and its send id."""

    name: str
    field: str
    transition: Transition

    @property
    def date_field(self) -> str | None:
        return self.transition.custom.get("at")

    def deadline(self, row: models.Model, values: Values) -> dict[str, Any] | None:
        """The `after` or `at` to arm it with, or `None` if this row gets no timer."""
        if self.date_field:
            key, when = "at", values[self.date_field]
        else:
            key, when = "after", self.transition.custom.get("after")
            when = when(row) if callable(when) else when
        return None if when is None else {key: when}


class Machine:
    """A bad declaration raises nothing here, so that the system checks get to report it."""

    def __init__(self, model: type[models.Model]) -> None:
        self.model = model
        self.fields = {
            field.name: field for field in model._meta.fields if isinstance(field, FSMFieldMixin)
        }
        # A plain override of a transition's method keeps the declaration, as a handler's does.
        self.methods: dict[str, FSMMeta] = {
            name: member._django_fsm
            for base in reversed(model.__mro__)
            for name, member in vars(base).items()
            if "_django_fsm" in getattr(member, "__dict__", ()) and callable(getattr(model, name))
        }
        self.timed = [
            Timed(name, _field_name(method), transition)
            for name, method in self.methods.items()
            for transition in method.transitions.values()
            if "after" in transition.custom or "at" in transition.custom
        ]
        dates = [each.date_field for each in self.timed]
        #: The fields that decide which timers a row has.
        self.watched = [
            field for field in model._meta.fields if field.name in [*self.fields, *dates]
        ]

    def applies(self, timed: Timed, state: Any) -> bool:
        method = self.methods[timed.name]
        return method.has_transition(state) and method.get_transition(state) is timed.transition

    def timed_in(self, values: Values) -> dict[str, Timed]:
        """The timed transitions out of a row's states, by name."""
        return {each.name: each for each in self.timed if self.applies(each, values[each.field])}

    def declares(self, field: str, state: Any) -> bool:
        return state in self._states(field)

    def child_links(self) -> list[Any]:
        """The fields by which other tables extend this one, in multi-table inheritance."""
        return [
            relation.field
            for relation in self.model._meta.related_objects
            if relation.parent_link and relation.model._meta.concrete_model is self.model
        ]

    def _states(self, name: str) -> Iterator[Any]:
        field = self.fields[name]
        yield field.get_default()
        yield from (value for value, _label in field.flatchoices)
        for method in self.methods.values():
            if _field_name(method) == name:
                for each in method.transitions.values():
                    yield from (each.source, each.on_error)
                    target: Any = each.target
                    yield from target.allowed_states if isinstance(target, State) else [target]


@cache
def machine_of(model: type[models.Model]) -> Machine:
    """A timer is delivered to the concrete model, so a proxy has that model's machine."""
    concrete = model._meta.concrete_model or model
    return Machine(model) if model is concrete else machine_of(concrete)


def datetime_fields(model: type[models.Model]) -> list[str]:
    return [
        field.name
        for field in model._meta.concrete_fields
        if isinstance(getattr(field, "output_field", field), models.DateTimeField)  # if generated
    ]


def _field_name(method: FSMMeta) -> str:
    return method.field if isinstance(method.field, str) else method.field.name
