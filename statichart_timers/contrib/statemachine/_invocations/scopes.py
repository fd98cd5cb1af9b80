"""The scopes of the timers that an invocation runs.

A function has a scope of its own, `shop.order:42#<visit>`, so that it holds up none of the row's
timers. That starts as the row's does, so a renamed model or tenant takes it along. An item of an
`Each`, and an undo, add their number: `shop.order:42#<visit>.7`.
"""

from collections.abc import Iterable

from django.db.models import Q
from django.db.models.lookups import GreaterThanOrEqual, LessThan

from ..._internals import IndexedScope


def invocation_scope(row_scope: str, visit: str, number: int | None = None) -> str:
    return f"{row_scope}#{visit}" if number is None else f"{row_scope}#{visit}.{number}"


def split_invocation_scope(scope: str) -> tuple[str, str]:
    """The row's scope and the visit."""
    row_scope, _, rest = scope.rpartition("#")
    return row_scope, rest.partition(".")[0]


def number_in(scope: str) -> int | None:
    _, _, number = scope.rpartition("#")[2].partition(".")
    return int(number) if number else None


def unfinished_under(scopes: Iterable[str]) -> Q:
    """The pending and running timers of these invocations, however many have finished."""
    scope = IndexedScope("scope")
    ranges = (Q(GreaterThanOrEqual(scope, each), LessThan(scope, f"{each}~")) for each in scopes)
    return Q(Q(pk__in=[]), *ranges, _connector=Q.OR) & Q(finished_at=None)
