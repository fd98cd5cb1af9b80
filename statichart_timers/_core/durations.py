"""Durations as people type them."""

import math
import re
import unicodedata
from datetime import timedelta
from fractions import Fraction
from functools import lru_cache
from reprlib import repr as brief

from .errors import InvalidTimer
from .limits import MAX_DELAY, MAX_NAME_LENGTH

Duration = timedelta | str

_MICROSECONDS = {
    spelling: unit // timedelta(microseconds=1)
    for unit, spellings in {
        timedelta(milliseconds=1): "ms msec msecs millis millisecond milliseconds",
        timedelta(seconds=1): "s sec secs second seconds",
        timedelta(minutes=1): "m min mins minute minutes",
        timedelta(hours=1): "h hr hrs hour hours",
        timedelta(days=1): "d day days",
        timedelta(weeks=1): "w wk wks week weeks",
    }.items()
    for spelling in spellings.split()
}
_CALENDAR_UNITS = {"mo", "mos", "mon", "mth", "month", "months", "y", "yr", "yrs", "year", "years"}

_NUMBER = r"(?:\d+(?:\.\d+)?|\.\d+)"
_TERM = re.compile(rf"({_NUMBER}) ?([a-z]+)")
_TERMS = re.compile(rf"(?:{_NUMBER} ?[a-z]+\.?,? ?(?:and )?)+")
_ISO_8601 = re.compile(rf"p((?:{_NUMBER}[ymwd])*)(?:t((?:{_NUMBER}[hms])+))?")
_CLOCK = re.compile(r"(\d+):([0-5]\d):([0-5]\d(?:\.\d+)?)$")

_EXAMPLES = "write it like '500ms', '90s', '1h30m', '7 days' or 'P7D'"
_OUT_OF_RANGE = "it must be from 0 to 100 years"
_NO_UNIT = f"a bare number is ambiguous, as it has no unit; {_EXAMPLES}"


def parse_duration(value: Duration, *, field: str = "duration") -> timedelta:
    """Read a `timedelta`, or text such as `"1h30m"`. Errors name `field`."""
    try:
        if isinstance(value, str):
            return _parse_text(value)
        if isinstance(value, timedelta):
            if not timedelta(0) <= value <= MAX_DELAY:
                raise ValueError(_OUT_OF_RANGE)
            return value
        raise ValueError(
            _NO_UNIT if isinstance(value, int | float) else "give a timedelta or a string"
        )
    except ValueError as reason:
        raise InvalidTimer(f"{field} cannot be {brief(value)}: {reason}.") from None


def whole_milliseconds(duration: timedelta) -> int:
    """Round up, so that no timer is early."""
    return -(-duration // timedelta(milliseconds=1))


@lru_cache(maxsize=256)
def _parse_text(text: str) -> timedelta:
    if len(text) > MAX_NAME_LENGTH:
        raise ValueError(f"it is longer than {MAX_NAME_LENGTH} characters")
    text = " ".join(unicodedata.normalize("NFKC", text).split()).removeprefix("+")
    _refuse_ambiguity(text)
    text = _as_terms(text.lower())
    if not _TERMS.fullmatch(text):
        raise ValueError(_EXAMPLES)
    total = math.ceil(sum(Fraction(count) * _unit(unit) for count, unit in _TERM.findall(text)))
    if total > MAX_DELAY // timedelta(microseconds=1):
        raise ValueError(_OUT_OF_RANGE)
    return timedelta(microseconds=total)


def _refuse_ambiguity(text: str) -> None:
    for pattern, reason in (
        (r"-.*", _OUT_OF_RANGE),
        (_NUMBER, _NO_UNIT),
        (rf"{_NUMBER} ?M", "'M' is ambiguous, as it may be months; write 'min' or 'days'"),
        (r"\d+:\d+", "it is ambiguous, as it may be hours or minutes; write '1h30m' or '1m30s'"),
        (r".*\d,\d.*", "a comma in a number is ambiguous; write '1.5s' or '1500ms'"),
    ):
        if re.fullmatch(pattern, text):
            raise ValueError(reason)


def _as_terms(text: str) -> str:
    """Rewrite ISO 8601, and the `1:30:00` that a `timedelta` prints, as numbers with units."""
    if iso := _ISO_8601.fullmatch(text):
        return iso[1].replace("m", "months") + (iso[2] or "")
    return _CLOCK.sub(r"\1h\2m\3s", text)


def _unit(spelling: str) -> int:
    if spelling in _CALENDAR_UNITS:
        raise ValueError("a month or a year is ambiguous, as its length varies; give it in days")
    if spelling not in _MICROSECONDS:
        raise ValueError(f"{spelling!r} is no unit of time; {_EXAMPLES}")
    return _MICROSECONDS[spelling]
