"""Grouping timers in the database, so that none has to be loaded."""

from typing import Any, NamedTuple

from django.db.models import BinaryField, Count, Min, Q, QuerySet, TextField, Value
from django.db.models.functions import Cast, StrIndex, Substr
from django.db.models.lookups import Exact

# As `TimerJob._extras` has it: beside a payload of version 1, `extras` is only left over.
_HAS_EXTRAS = Q(extras__isnull=False) & ~Q(
    Exact(Substr("payload", 1, 3, output_field=BinaryField()), b"v1 ")
)
IS_FUNCTION = _HAS_EXTRAS & Q(extras__has_key="function")
# That of an invoked function tells the machine, and needs no handler.
IS_FAILURE_STEP = _HAS_EXTRAS & Q(extras__has_key="failure") & ~Q(extras__has_key="invocation")

# What decides whether a process can read a rule. Its instants differ from timer to timer.
_RULE_KEYS = [f"extras__series__rule__{key}" for key in ("v", "kind", "tz", "expression")]


class Group(NamedTuple):
    """Timers that the same code would serve."""

    start: str  # of their scopes, up to the key: "shop.order:"
    delivery: str
    event: str
    is_function: bool
    is_failure_step: bool
    size: int
    example: str  # a scope


def by_alias(timers: QuerySet[Any]) -> Any:
    """Each alias, with a count and a scope."""
    return _counted(timers.values_list("delivery"))


def by_receiver(timers: QuerySet[Any]) -> list[Group]:
    described = timers.annotate(
        start=Substr("scope", 1, StrIndex("scope", Value(":"))),
        is_function=IS_FUNCTION,
        is_failure_step=IS_FAILURE_STEP,
    )
    return sorted(map(Group._make, _counted(described.values_list(*Group._fields[:5]))))


def by_schedule(timers: QuerySet[Any]) -> Any:
    """For each kind of rule and calendar: one timer's `extras` as text, a count and a scope."""
    groups = timers.filter(_HAS_EXTRAS).values("extras__v", "extras__calendar", *_RULE_KEYS)
    with_text = _counted(groups).annotate(text=Min(Cast("extras", TextField())))
    return with_text.values_list("text", "size", "example")


def _counted(groups: QuerySet[Any, Any]) -> Any:
    return groups.order_by().annotate(size=Count("*"), example=Min("scope"))
