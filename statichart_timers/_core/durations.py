"""Durations as people type them."""

import math
import re
import unicodedata
from datetime import timedelta
from fractions import Fraction
from functools import lru_cache
from reprlib import repr as brief
from typing import NamedTuple, cast

from django.utils import dateparse

from .errors import InvalidTimer
from .limits import MAX_DELAY, MAX_NAME_LENGTH

Duration = timedelta | str

_MICROSECOND = timedelta(microseconds=1)
_MICROSECONDS = {
    spelling: unit // _MICROSECOND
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
_MONTHS_AND_YEARS = {"mo", "mos", "mon", "mons", "mth", "month", "months"}
_MONTHS_AND_YEARS |= {"y", "yr", "yrs", "year", "years"}

_NUMBER = r"(?:\d+(?:\.\d+)?|\.\d+)"
_TERM = re.compile(rf"({_NUMBER}) ?([a-z]++)\.?,? ?(?:and )?")
_ISO_8601 = re.compile(rf"p((?:{_NUMBER}[ymwd])*)(?:t((?:{_NUMBER}[hms])+))?")
# The end of a text: "1:30:00", or the whole of one that has days in front as Django writes them.
_CLOCK = re.compile(
    r"(?P<clock>(?:^(?P<days>-?\d+) (?:days?,? )?|^-)?\d+:[0-5]\d:[0-5]\d(?:\.\d{1,6})?)"
    r"(?P<under_a_microsecond>(?<=\.\d{6})\d+)?$"
)

_EXAMPLES = "write it like '500ms', '90s', '1h30m', '7 days' or 'P7D'"
_NO_UNIT = f"a bare number is ambiguous, as it has no unit; {_EXAMPLES}"
_AMBIGUOUS = [
    (rf"^-?{_NUMBER}$", _NO_UNIT),
    (
        # Alone, or in front of days or weeks. In "1H30M" it can only be minutes.
        rf"^-?{_NUMBER} ?M[.,]?$|^(?!-?[Pp]).*\d ?M(?![A-Za-z]).*\d ?[DdWw]",
        "'M' is ambiguous, as it may be months; write 'min' or 'days'",
    ),
    (r"^-?\d+:\d+$", "it is ambiguous, as it may be hours or minutes; write '1h30m' or '1m30s'"),
    (r"\d,\d", "a comma in a number is ambiguous; write '1.5s' or '1500ms'"),
    (r"\.\d+:", "a dot before the hours is ambiguous; write '7 days, 1:30:00' or '1.5h'"),
    (
        r"^(?!-?[Pp]).*[A-Za-z]\.\d",
        "a dot between a unit and a digit is ambiguous; write '1h 30m' or '1h 0.5m'",
    ),
]


class _Reading(NamedTuple):
    microseconds: int  # not a timedelta, which would overflow before the range is checked
    has_days: bool  # or weeks


def parse_duration(value: Duration, *, field: str = "duration") -> timedelta:
    """Return a duration as a `timedelta`. It is one already, or text such as `"1h30m"`.

    Raises `InvalidTimer` if it is unreadable, ambiguous, negative or above 100 years. The message
    calls it `field`.
    """
    return _parse(value, field, signed=False, allow_days=True)


def parse_offset(value: Duration, *, field: str) -> timedelta:
    """Read a duration that may be negative, such as `"-2h"`."""
    return _parse(value, field, signed=True, allow_days=True)


def parse_working_time(value: Duration, *, field: str, signed: bool = False) -> timedelta:
    """Read a duration for a calendar, where a day in text may be 24 hours or one working day."""
    return _parse(value, field, signed=signed, allow_days=False)


def parse_timeout(value: Duration | float | None, *, field: str) -> float | None:
    """Seconds. Here alone a bare number is taken, as in django-q2's own settings."""
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, int | float):
        value = parse_duration(cast(Duration, value), field=field).total_seconds()
    if not 0 < value <= MAX_DELAY.total_seconds():
        raise InvalidTimer(f"{field} must be above 0 seconds, or None, not {value}.")
    return float(value)


def whole_milliseconds(duration: timedelta) -> int:
    """Round up, so that no timer is early."""
    return -(-duration // timedelta(milliseconds=1))


def _parse(value: object, field: str, *, signed: bool, allow_days: bool) -> timedelta:
    try:
        microseconds, has_days = _read(value)
        if abs(microseconds) > MAX_DELAY // _MICROSECOND or (microseconds < 0 and not signed):
            raise ValueError(
                "it must be within 100 years" if signed else "it must be from 0 to 100 years"
            )
        if has_days and not allow_days:
            raise ValueError(
                "with a calendar, days and weeks are ambiguous, as a day may be 24 hours or one "
                "working day; give it in hours, like '16h'"
            )
    except ValueError as reason:
        raise InvalidTimer(f"{field} cannot be {_shown(value)}: {reason}.") from None
    return timedelta(microseconds=microseconds)


def _shown(value: object) -> str:
    if isinstance(value, timedelta):  # Python prints minus one hour as "-1 day, 23:00:00"
        return f"minus {-value}" if value < timedelta(0) else str(value)
    if isinstance(value, int) and value.bit_length() > 128:  # Python may refuse to print it
        return f"a number of {value.bit_length()} bits"
    return brief(value)


def _read(value: object) -> _Reading:
    if isinstance(value, timedelta):
        return _Reading(value // _MICROSECOND, has_days=False)
    if isinstance(value, str):
        if len(value) > MAX_NAME_LENGTH:
            raise ValueError(f"it is longer than {MAX_NAME_LENGTH} characters")
        return _read_text(value)
    raise ValueError(_NO_UNIT if isinstance(value, int | float) else "give a timedelta or a string")


@lru_cache(maxsize=256)
def _read_text(text: str) -> _Reading:
    text = _normalized(text)
    for pattern, reason in _AMBIGUOUS:
        if re.search(pattern, text):
            raise ValueError(reason)
    text = text.lower()
    if clock := _CLOCK.search(text):
        # With terms in front, as in "1w 1:30:00", a minus sign is left to be refused there.
        terms, rest = text[: clock.start()], _read_clock(clock)
        first = _read_terms(terms) if terms else _Reading(0, has_days=False)
        return _Reading(first.microseconds + rest.microseconds, first.has_days or rest.has_days)
    reading = _read_terms(_iso_as_terms(text.removeprefix("-")))
    return reading._replace(microseconds=-reading.microseconds) if text[0] == "-" else reading


def _normalized(text: str) -> str:
    """Make full-width characters and unusual spaces plain."""
    for character in text:
        plain = unicodedata.normalize("NFKC", character)
        if not character.isdecimal() and re.search(r"\d", plain):  # or "10³s" would be 103 s
            raise ValueError(f"{character!r} is not a plain digit; {_EXAMPLES}")
    text = " ".join(unicodedata.normalize("NFKC", text).split())
    return text[1:] if re.match(r"\+[^-]", text) else text.replace("\N{MINUS SIGN}", "-")


def _read_clock(match: re.Match[str]) -> _Reading:
    """Django reads what it, Python and PostgreSQL print, so "-1 day, 22:00:00" is minus 2 hours."""
    try:
        duration = dateparse.parse_duration(match["clock"])
    except OverflowError:
        duration = timedelta.max  # out of range, like the text
    if duration is None:
        raise ValueError(_EXAMPLES)
    round_up = duration >= timedelta(0) and int(match["under_a_microsecond"] or 0) > 0
    return _Reading(duration // _MICROSECOND + round_up, has_days=int(match["days"] or 0) != 0)


def _iso_as_terms(text: str) -> str:
    """Rewrite ISO 8601 as numbers with units.

    Django's parser is not used here: in 5.2 it reads neither "P1W" nor "P0Y0M7D", and it may
    round a fraction down.
    """
    if iso := _ISO_8601.fullmatch(text):
        return re.sub("([a-z]+)", r"\1 ", iso[1].replace("m", "months") + (iso[2] or ""))
    return text


def _read_terms(text: str) -> _Reading:
    """Add up "1 hr. and 30 min". Each term starts where the last ended, so nothing is skipped."""
    total, has_days, position = Fraction(0), False, 0
    while term := _TERM.match(text, position):
        count, position = Fraction(term[1]), term.end()
        if count == 0 and term[2] in _MONTHS_AND_YEARS:  # as in "P0Y0M7D"
            continue
        unit = _unit(term[2])
        total += count * unit
        has_days |= count > 0 and unit >= _MICROSECONDS["day"]
    if not text or position < len(text):
        raise ValueError(_EXAMPLES)
    return _Reading(math.ceil(total), has_days)


def _unit(spelling: str) -> int:
    if spelling in _MONTHS_AND_YEARS:
        raise ValueError("a month or a year is ambiguous, as its length varies; give it in days")
    if spelling not in _MICROSECONDS:
        raise ValueError(f"{spelling!r} is not a unit of time; {_EXAMPLES}")
    return _MICROSECONDS[spelling]
