"""What a model declares: its state fields, and which of its transitions are timed."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import timedelta
from enum import Enum
from functools import cached_property
from typing import Any

from django.db import models
from django_fsm import FSMFieldMixin, FSMMeta, State, Transition

from ... import Retry
from .._internals import checked_at, parse_offset

#: A row's states and the dates that its timers follow, by field name.
Values = Mapping[str, Any]

#: The keys of `custom` that make a transition timed.
TIME_KEYS = ("after", "at", "every")


@dataclass(frozen=True)
class TimedTransition:
    """A timed transition out of one source. Its method's name is its event and its send id."""

    name: str
    field: str
    transition: Transition

    @cached_property
    def custom(self) -> dict[str, Any]:
        return self.transition.custom

    @cached_property
    def has_date_function(self) -> bool:
        return callable(self.custom.get("at"))

    @property
    def has_functions(self) -> bool:
        return any(callable(self.custom.get(key)) for key in (*TIME_KEYS, "calendar"))

    @cached_property
    def date_key(self) -> str | None:
        """Where `Values` has its date: under a field's name, or one made up for a function."""
        return f"{self.name}()" if self.has_date_function else self.custom.get("at")

    def with_date(self, row: models.Model, values: Values) -> Values:
        """`values`, and the date that an `"at"` function gives for this row."""
        if not (self.has_date_function and self.date_key):
            return values
        if (date := self.custom["at"](row)) is not None:
            checked_at(date)
        return {**values, self.date_key: date}

    def arguments(self, row: models.Model, values: Values) -> dict[str, Any] | None:
        """The `after`, `at`, `every` and `calendar` to arm it with, or `None` for no timer.

        `after` is negative if a function gave a time that has passed.
        """
        arguments = {}
        if self.date_key:
            arguments["at"] = values[self.date_key]
        elif "after" in self.custom:
            after = self.custom["after"]
            arguments["after"] = _ask_delay(after, row) if callable(after) else after
        if None in arguments.values():
            return None
        for key in ("every", "calendar"):
            declared = self.custom.get(key)
            if (value := declared(row) if callable(declared) else declared) is not None:
                arguments[key] = value
        return arguments if arguments.keys() & TIME_KEYS else None

    def shares_declaration(self, other: "TimedTransition") -> bool:
        """Whether both are timed alike, as the sources in one `@transition` are."""
        return self.name == other.name and self.custom == other.custom


class Machine:
    """The state fields and transitions of one model.

    A bad declaration raises nothing here, so that the system checks can report it.
    """

    def __init__(self, model: Any) -> None:
        self.model = model
        self.fields = {
            field.name: field for field in model._meta.fields if isinstance(field, FSMFieldMixin)
        }
        # A subclass that overrides a method without the decorator keeps its declaration.
        self.methods: dict[str, FSMMeta] = {
            name: member._django_fsm
            for base in reversed(model.__mro__)
            for name, member in vars(base).items()
            if "_django_fsm" in getattr(member, "__dict__", ()) and callable(getattr(model, name))
        }
        self.timed = [
            TimedTransition(name, _field_name(method), transition)
            for name, method in self.methods.items()
            for transition in method.transitions.values()
            if transition.custom.keys() & TIME_KEYS
        ]
        dates = [each.date_key for each in self.timed]
        #: The fields that decide which timers a row has.
        self.watched = [
            field for field in model._meta.fields if field.name in [*self.fields, *dates]
        ]
        self.has_functions = any(each.has_functions for each in self.timed)
        self.has_date_functions = any(each.has_date_function for each in self.timed)
        #: The fields that a stale save must not put back. An `"at"` function may read any.
        self.guarded = model._meta.concrete_fields if self.has_date_functions else self.watched
        self._states: dict[str, list[Any]] = {}
        self._timed_in: dict[tuple[Any, ...], dict[str, TimedTransition]] = {}

    def applies(self, timed: TimedTransition, state: Any) -> bool:
        method = self.methods[timed.name]
        return method.has_transition(state) and method.get_transition(state) is timed.transition

    def timed_in(self, values: Values) -> dict[str, TimedTransition]:
        """The timed transitions out of a row's states, by name."""
        states = tuple(values[name] for name in self.fields)
        if states not in self._timed_in:
            self._timed_in[states] = {
                each.name: each for each in self.timed if self.applies(each, values[each.field])
            }
        return self._timed_in[states]

    def has_ended(self, values: Values) -> bool:
        """Whether no transition leads to another state, in any of the state fields."""
        for method in self.methods.values():
            state: Any = values.get(_field_name(method))
            if method.has_transition(state) and (transition := method.get_transition(state)):
                is_open = isinstance(transition.target, State)
                if is_open or any(target != state for target in _targets(transition)):
                    return False
        return True

    def named(self, name: str) -> list[TimedTransition]:
        """The timed transitions of one method: one for each source."""
        return [each for each in self.timed if each.name == name]

    def retry_of(self, name: str) -> Retry | None:
        """A method has one, since a worker asks for it without knowing the row's state."""
        declared = (each.custom.get("retry") for each in self.named(name))
        return next((retry for retry in declared if isinstance(retry, Retry)), None)

    def states(self, name: str) -> list[Any]:
        """Every state that the model names for this field."""
        if name not in self._states:
            field = self.fields[name]
            states = [field.get_default(), *(value for value, _label in field.flatchoices)]
            for method in self.methods.values():
                if _field_name(method) == name:
                    for each in method.transitions.values():
                        states += [each.source, *_targets(each)]
            self._states[name] = states
        return self._states[name]

    def own_state(self, name: str, plain: Any) -> Any:
        """Undo `plain_state`."""
        return next((state for state in self.states(name) if plain_state(state) == plain), plain)

    def child_links(self) -> list[Any]:
        """The fields by which other tables extend this one, in multi-table inheritance."""
        return [
            relation.field
            for relation in self.model._meta.related_objects
            if relation.parent_link and relation.model._meta.concrete_model is self.model
        ]


_machines: dict[type, Machine] = {}


def machine_of(model: Any) -> Machine:
    """A timer is delivered to the concrete model, so a proxy has that model's machine."""
    concrete = model._meta.concrete_model or model
    if concrete not in _machines:
        _machines[concrete] = Machine(concrete)
    return _machines[concrete]


def datetime_fields(model: type[models.Model]) -> list[str]:
    """The names of the model's `DateTimeField`s, including generated ones."""
    return [
        field.name
        for field in model._meta.concrete_fields
        if isinstance(getattr(field, "output_field", field), models.DateTimeField)
    ]


def plain_state(state: Any) -> Any:
    """A state as a timer stores it: an enum member becomes its value."""
    return state.value if isinstance(state, Enum) else state


def _ask_delay(function: Callable[[models.Model], Any], row: models.Model) -> Any:
    delay = function(row)
    if delay is not None and (offset := parse_offset(delay, field="after")) < timedelta(0):
        return offset
    return delay


def _targets(transition: Transition) -> list[Any]:
    target: Any = transition.target
    targets = target.allowed_states if isinstance(target, State) else [target]
    return [state for state in (*targets, transition.on_error) if state is not None]


def _field_name(method: FSMMeta) -> str:
    return method.field if isinstance(method.field, str) else method.field.name
