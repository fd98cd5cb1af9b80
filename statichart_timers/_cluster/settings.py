"""Our keys of `Q_CLUSTER`. The system checks use this too, so it imports no django-q2."""

from typing import Any

from .._core.durations import parse_duration
from .._worker.loop import POLL

_SHORTEST, _LONGEST = 0.01, 60.0


def poll_seconds(value: Any) -> float:
    """A bare number is seconds, as in django-q2's own keys. A bad value raises `ValueError`."""
    if value is None:
        return POLL
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    seconds = float(value) if is_number else parse_duration(value).total_seconds()
    if not _SHORTEST <= seconds <= _LONGEST:
        raise ValueError(f"It must be between {_SHORTEST:g} and {_LONGEST:g} seconds.")
    return seconds
