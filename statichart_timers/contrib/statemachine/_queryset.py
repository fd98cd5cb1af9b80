from enum import Enum
from typing import Self, TypeVar

from django.db import models
from django.db.models import Q, Value
from django.db.models.functions import Concat, StrIndex
from django.db.models.lookups import GreaterThan
from statemachine import State

from ._enums import ids_of
from ._repair.search import stuck

_Row = TypeVar("_Row", bound=models.Model)


class ChartQuerySet(models.QuerySet[_Row]):
    """The queryset of a `ChartModel`. Build a manager of your own on it to keep `in_state`."""

    def in_state(self, state: State | Enum | str, *others: State | Enum | str) -> Self:
        """The rows in any of these states, each of which may be a compound one."""
        chart = getattr(self.model, "chart", None)
        ids = sorted(set().union(*(ids_of(each, chart) for each in (state, *others))), key=str)
        padded = Concat(Value(" "), "chart_states", Value(" "), output_field=models.TextField())
        # Not `contains`, which on SQLite ignores case.
        found = [GreaterThan(StrIndex(padded, Value(f" {each} ")), 0) for each in ids]
        return self.filter(Q(*found, _connector=Q.OR))

    def stuck(self) -> Self:
        """The rows that wait for an invocation which will never end. `chart_retry` mends them.

        It has failed with no transition to take that, was cancelled, was never started, or is no
        longer what the chart invokes there.
        """
        return stuck(self)  # type: ignore[return-value]
