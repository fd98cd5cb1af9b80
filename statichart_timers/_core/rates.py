"""How many attempts a delivery may begin, and run at once."""

import re
from reprlib import repr as brief
from typing import NamedTuple

from .durations import parse_duration
from .errors import InvalidTimer

_FORMS = "Write it like '5/s', '100/m', '1000/h' or '30/10s'."
_RATE = re.compile(r"\s*(\d{1,9})\s*(?:/|per )\s*(\d?)(.*?)\s*")
# A delivery with `CONCURRENCY` alone notes its starts for this long, to show that it is not stuck.
_WITHOUT_RATE = 5.0


class Rate(NamedTuple):
    attempts: int
    seconds: float

    @property
    def margin(self) -> float:
        """The most seconds from a claim to its handler's start. The window is so much longer."""
        return min(self.seconds / 20, 1.0)


class Limit(NamedTuple):
    """What the store enforces. Starts are counted by their claims, in steps of `step` seconds."""

    attempts: int | None
    window: float
    step: float
    concurrency: int | None

    @classmethod
    def of(cls, rate: Rate | None, concurrency: int | None, *, exact: bool) -> "Limit":
        """`exact` is for a clock that stands still between a claim and a start."""
        if rate is None:
            return cls(None, _WITHOUT_RATE, 1.0, concurrency)
        # So that a window never has much over a hundred steps to add up.
        step = rate.seconds / 100 if rate.attempts > 100 and not exact else 1e-6
        return cls(rate.attempts, rate.seconds + (0 if exact else rate.margin), step, concurrency)


def parse_rate(value: object) -> Rate | None:
    if value is None:
        return None
    found = _RATE.fullmatch(value) if isinstance(value, str) and len(value) < 100 else None
    if found is None:
        raise InvalidTimer(f"RATE cannot be {brief(value)}. {_FORMS}")
    try:
        period = parse_duration((found[2] or "1") + found[3], field="its period")
    except InvalidTimer as error:
        raise InvalidTimer(f"RATE cannot be {value!r}: {error} {_FORMS}") from None
    if not int(found[1]) or period.total_seconds() < 0.1:
        raise InvalidTimer(
            f"RATE cannot be {value!r}: it needs at least one attempt, in at least 100 ms. To stop "
            f"a delivery, use timers_pause. {_FORMS}"
        )
    return Rate(int(found[1]), period.total_seconds())
