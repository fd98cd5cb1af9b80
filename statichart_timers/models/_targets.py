"""Reading the targets of `arm_many` and `cancel_many` in chunks, so that memory stays flat."""

from collections.abc import Iterable, Iterator
from reprlib import repr as brief
from typing import Any, NamedTuple

from django.db import connections, models

from .._core.batches import batches
from .._core.errors import InvalidTimer
from .._core.limits import checked_name

CHUNK = 2000


class Target(NamedTuple):
    scope: str
    delivery: str  # its model's `timer_delivery`
    at: Any = None  # its value of the expression that was asked for


def in_chunks(targets: Iterable[Any], database: str, at: Any = None) -> Iterator[list[Target]]:
    """`at` is an expression on a queryset's rows. A row where it is null is left out."""
    return batches(_read(targets, database, at), CHUNK)


def is_expression(value: object) -> bool:
    return hasattr(value, "resolve_expression")


def _read(targets: Iterable[Any], database: str, at: Any) -> Iterator[Target]:
    if isinstance(targets, models.Manager):
        targets = targets.all()
    # A `values_list()` has `_fields`, and may well be a list of scopes.
    if isinstance(targets, models.QuerySet) and getattr(targets, "_fields", None) is None:
        if not hasattr(targets.model, "_timer_targets"):
            raise InvalidTimer(
                f"targets are {targets.model.__name__} rows, which is not a TimerHost."
            )
        # `iterator()` lets the driver's own error out if the connection is lost as it ends.
        with connections[database].wrap_database_errors:
            yield from targets.model._timer_targets(targets, database, at)
        return
    if at is not None:
        raise InvalidTimer("at can be an expression only where the targets are a queryset.")
    if isinstance(targets, str | bytes) or not isinstance(targets, Iterable):
        raise InvalidTimer(f"targets must be a queryset or a list. For one, write [{targets!r}].")
    for target in targets:
        if isinstance(target, str):
            yield Target(checked_name("scope", target), "default")
        elif hasattr(target, "_timer_target"):
            yield target._timer_target(database)
        else:
            raise InvalidTimer(f"targets must be TimerHost rows or scopes, not {brief(target)}.")
