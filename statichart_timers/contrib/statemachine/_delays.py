"""The delay of a send, in the milliseconds that python-statemachine counts in."""

import math
from datetime import timedelta
from typing import Any

from statichart_timers import InvalidTimer, parse_duration

from ._errors import ChartError


def written_delay(value: Any, where: str) -> int:
    """Read text such as `"5m"`, or a `timedelta`. A bare number is refused."""
    try:
        duration = parse_duration(value, field="its delay")
    except InvalidTimer as error:
        raise ChartError(f"{where}: {error}") from None
    return -(-duration // timedelta(milliseconds=1))


def python_delay(value: Any, event: str) -> int:
    """The same, except that a number is milliseconds, as in the library's own API."""
    where = f"Event {str(event)!r}"
    if not isinstance(value, int | float):
        return written_delay(value, where)
    if not 0 <= value < math.inf:
        raise ChartError(f"{where}: its delay cannot be {value}: it must be from 0 to 100 years.")
    return math.ceil(round(value, 6))  # as a float, 1.1 * 1000 is slightly more than 1100
