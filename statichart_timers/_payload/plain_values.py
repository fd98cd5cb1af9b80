"""Turning a subclass's value, or a lazy string, into the plain value that it equals."""

from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from typing import Any
from uuid import UUID

from django.utils.functional import Promise

from .._core.errors import InvalidTimer

_DAY = ("year", "month", "day")
_CLOCK = ("hour", "minute", "second", "microsecond", "tzinfo", "fold")


def _from_attributes(kind: type, *names: str) -> Callable[[Any], object]:
    # The class is bound now, because freezegun replaces the name `datetime` in every module.
    return lambda value: kind(**{name: getattr(value, name) for name in names})


_CONVERTERS: dict[type, Callable[[Any], object]] = {
    str: str.__str__,  # str() would give "Colour.RED" for an enum member
    int: int.__int__,
    float: float.__float__,
    bytes: lambda value: bytes(memoryview(value)),
    list: list,
    tuple: tuple,
    set: set,
    dict: lambda value: dict(value.items()),
    Decimal: Decimal,
    UUID: _from_attributes(UUID, "int"),
    date: _from_attributes(date, *_DAY),
    time: _from_attributes(time, *_CLOCK),
    datetime: _from_attributes(datetime, *_DAY, *_CLOCK),
    timedelta: _from_attributes(timedelta, "days", "seconds", "microseconds"),
    Promise: lambda value: str.__str__(str(value)),
}


def plain_value(field: str, value: object) -> object:
    """Convert `value` itself, and not the values inside it. Errors name `field`."""
    kind = type(value)
    base = next((base for base in kind.__mro__ if base in _CONVERTERS), None)
    if base is None:
        advice = (
            "Pass the member's value."
            if isinstance(value, Enum)
            else "Use None, bool, int, float, str, bytes, list, tuple, set, dict, Decimal, UUID, "
            "date, time, datetime or timedelta."
        )
        raise InvalidTimer(f"{field} cannot hold a {kind.__qualname__}. {advice}")
    plain = _CONVERTERS[base](value)
    # A QueryDict, for example, would lose all but the last value of each key. Floats are not
    # compared, because NaN equals nothing.
    if base is not float and plain != value:
        raise InvalidTimer(
            f"{field} cannot hold this {kind.__qualname__}, because a plain "
            f"{type(plain).__name__} would not equal it. Convert it yourself."
        )
    return plain
