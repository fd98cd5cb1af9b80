"""Grouping timers in the database, so that none has to be loaded."""

from typing import Any

from django.db.models import Count, Min, Q, QuerySet, TextField, Value
from django.db.models.functions import Cast, StrIndex, Substr

from ..._operating.findings import Group

IS_FAILURE_STEP = Q(extras__isnull=False, extras__has_key="failure")

# What decides whether a process can read a rule. Its instants differ from timer to timer.
_RULE_KEYS = [f"extras__series__rule__{key}" for key in ("v", "kind", "tz", "expression")]


def by_alias(timers: QuerySet[Any]) -> Any:
    """Each alias, with a count and a scope."""
    return _counted(timers.values_list("delivery"))


def by_receiver(timers: QuerySet[Any]) -> list[Group]:
    described = timers.annotate(
        start=Substr("scope", 1, StrIndex("scope", Value(":"))),
        is_failure_step=IS_FAILURE_STEP,
    )
    return sorted(map(Group._make, _counted(described.values_list(*Group._fields[:5]))))


def by_schedule(timers: QuerySet[Any]) -> Any:
    """For each kind of rule and calendar: one timer's `extras` as text, a count and a scope."""
    groups = timers.filter(extras__isnull=False).values(
        "extras__v", "extras__calendar", *_RULE_KEYS
    )
    with_text = _counted(groups).annotate(text=Min(Cast("extras", TextField())))
    return with_text.values_list("text", "size", "example")


def _counted(groups: QuerySet[Any, Any]) -> Any:
    return groups.order_by().annotate(size=Count("*"), example=Min("scope"))
