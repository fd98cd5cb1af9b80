from collections.abc import Callable, Iterable, Mapping
from itertools import islice
from reprlib import repr as brief
from typing import Any, NoReturn

from django.db.models import QuerySet

from statichart_timers import TimerFunction

from .._errors import ChartError
from .child import Child

MOST_ITEMS = 100_000


class Each:
    """For `State(invoke=...)`: a function or a `Child` for each item, side by side.

        reserving = State(invoke=Each(reserve, over=lambda order: order.skus))

    Once the step has committed, a worker gives `over` the row, and gets up to 100,000 items of
    plain data. A function finds its item in `event.data`, and a `Child`'s `fields` gets
    `(row, item)`. The result is the list of their results, in the items' order. The first failure
    is its failure.
    """

    def __init__(
        self, what: TimerFunction[Any] | Child, /, *, over: Callable[[Any], Iterable[Any]]
    ) -> None:
        if not isinstance(what, TimerFunction | Child):
            raise ChartError(f"Each takes a timer function or a Child, not {brief(what)}.")
        if not callable(over):
            raise ChartError(f"over must be a function of the row, not {brief(over)}.")
        self._what, self._over = what, over

    def __repr__(self) -> str:
        what = self._what
        return f"Each({what if isinstance(what, Child) else what.name.rpartition('.')[2]})"

    def run(self, context: object) -> NoReturn:
        """python-statemachine knows an invoke handler by this method. Only a row can have one."""
        raise ChartError(f"{self!r} works only in the chart of a ChartModel.")

    @property
    def _target(self) -> str:
        """That of its invocation."""
        return "" if isinstance(self._what, Child) else self._what.name

    def _items(self, row: object) -> list[Any]:
        found = self._over(row)
        if isinstance(found, str | bytes | Mapping) or not isinstance(found, Iterable):
            raise ChartError(
                f"over of {self!r} must return items, such as a list, not {type(found).__name__}."
            )
        is_query = isinstance(found, QuerySet)
        items = list(found[: MOST_ITEMS + 1] if is_query else islice(found, MOST_ITEMS + 1))  # type: ignore[index]
        if len(items) > MOST_ITEMS:
            raise ChartError(
                f"{self!r} has more than {MOST_ITEMS:,} items. Let each stand for several, such as "
                "a range of keys."
            )
        return items
