"""The stated limits, and the checks that refuse what is past them."""

import re
from datetime import timedelta
from reprlib import repr as brief

from .errors import InvalidTimer

MAX_NAME_LENGTH = 255
MAX_CALLER_ORDINAL = 2**53  # `arm` mints its ordinals above this one
MAX_ATTEMPTS = 2**31 - 1
MAX_BATCH = 1000
MAX_DELAY = timedelta(days=36_525)  # 100 years
MAX_DELAY_MS = MAX_DELAY // timedelta(milliseconds=1)
MAX_PAYLOAD_BYTES = 2**20
MAX_PAYLOAD_DEPTH = 64

_UNSTORABLE = re.compile("[\0\ud800-\udfff]")


def checked_name(field: str, value: object) -> str:
    """Return `value` as a plain string that every database can store and index."""
    if not isinstance(value, str):
        raise InvalidTimer(f"{field} must be a string, not {type(value).__name__}.")
    if not 0 < len(value) <= MAX_NAME_LENGTH:
        raise InvalidTimer(
            f"{field} must be 1 to {MAX_NAME_LENGTH} characters long; "
            f"{brief(value)} has {len(value)}."
        )
    if _UNSTORABLE.search(value):
        raise InvalidTimer(f"{field} must not hold NUL or a lone surrogate: {value!r}.")
    return str.__str__(value)  # a TextChoices member becomes its value


def checked_int(field: str, value: object, low: int, high: int, span: str) -> int:
    """Return `value` as a plain integer from `low` to `high`, which `span` puts in words."""
    if not isinstance(value, int) or isinstance(value, bool):
        raise InvalidTimer(f"{field} must be an int, not {type(value).__name__}.")
    if not low <= value <= high:
        shown = value if value.bit_length() < 128 else f"a number of {value.bit_length()} bits"
        raise InvalidTimer(f"{field} must be {span}, not {shown}.")
    return int(value)
