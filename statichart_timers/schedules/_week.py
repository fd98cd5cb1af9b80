"""The hours of a working week, read as people type them."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import permutations
from reprlib import Repr
from reprlib import repr as brief

from .._core.errors import InvalidTimer
from .._core.limits import MAX_NAME_LENGTH

# Minutes from the midnight that starts the day. A span across midnight ends after DAY.
Span = tuple[int, int]
# The spans that start on each day, from Monday.
Week = tuple[tuple[Span, ...], ...]
Hours = Mapping[str, str | Sequence[str]]

DAY = 24 * 60
MAX_ENTRIES = 100  # keys in `hours`, and items in each of its lists

_DAY_NAMES = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_DASH = re.compile(r" ?[-\u2010-\u2015\u2212] ?| to ")
_COMMA = re.compile(r" ?[,;&] ?(?:and )?| and ")
_TIME = re.compile(r"(?P<hour>\d\d?)(?:[:.h]?(?P<minute>[0-5]\d)(?::00)?|h)? ?(?P<half>[ap]m)?")
_LIKE_SPAN = "write a span like '09:00-17:00'"
_WHOLE = Repr()  # the default one cuts the middle out of a `time` or a long span
_WHOLE.maxother = _WHOLE.maxstring = 80


def parse_week(hours: object) -> Week:
    if not isinstance(hours, Mapping):
        raise InvalidTimer(
            f"hours must be a dict such as {{'mon-fri': '09:00-17:00'}}, not {brief(hours)}."
        )
    if len(hours) > MAX_ENTRIES:
        raise InvalidTimer(f"hours must have at most {MAX_ENTRIES} keys, not {len(hours)}.")
    entries = []
    for key, value in hours.items():
        try:
            days = {day for part in _parts(key) for day in _parse_days(part)}
            if not days:
                raise ValueError("it names no day")
            entries.append((key, days, merged(map(_parse_span, _parts(value)))))
        except ValueError as reason:
            raise InvalidTimer(
                f"hours cannot have {brief(key)}: {_WHOLE.repr(value)}: {reason}."
            ) from None
    _refuse_exceptions(entries)
    week = tuple(
        merged(span for _, days, spans in entries if day in days for span in spans)
        for day in range(7)
    )
    if not any(week):
        raise InvalidTimer("hours must hold some working time, such as {'mon-fri': '09:00-17:00'}.")
    return week


def week_as_text(week: Week) -> dict[str, list[str]]:
    """What `parse_week` reads as the same week."""
    return {
        name[:3]: [span_as_text(span) for span in spans]
        for name, spans in zip(_DAY_NAMES, week, strict=True)
        if spans
    }


def span_as_text(span: Span) -> str:
    times = (divmod(minutes - DAY if minutes > DAY else minutes, 60) for minutes in span)
    return "-".join(f"{hour:02}:{minute:02}" for hour, minute in times)


def merged(spans: Iterable[Span]) -> tuple[Span, ...]:
    """Sort the spans, and join those that overlap or touch."""
    result: list[Span] = []
    for start, end in sorted(spans):
        # A span of 24 hours or more across midnight could not be written as text.
        if result and start <= result[-1][1] and (end <= DAY or end - result[-1][0] < DAY):
            result[-1] = (result[-1][0], max(result[-1][1], end))
        elif not result or end > result[-1][1]:
            result.append((start, end))
    return tuple(result)


def _refuse_exceptions(entries: list[tuple[object, set[int], tuple[Span, ...]]]) -> None:
    """Keys add up, so a short Friday beside "mon-fri" would be ignored without a word."""
    for (key, days, spans), (wider_key, wider_days, wider_spans) in permutations(entries, 2):
        if days < wider_days and spans != wider_spans == merged(spans + wider_spans):
            raise InvalidTimer(
                f"hours is ambiguous: {brief(key)} has shorter hours than {brief(wider_key)}, "
                "which includes it. Name each day once."
            )


def _parts(value: object) -> list[str]:
    """The items of a list, or of text with commas, in lower case and with a plain dash."""
    items = value if isinstance(value, list | tuple) else [value]
    if len(items) > MAX_ENTRIES:
        raise ValueError(f"a list holds at most {MAX_ENTRIES} items")
    if not all(isinstance(item, str) and len(item) <= MAX_NAME_LENGTH for item in items):
        raise ValueError(
            f"give text such as 'mon-fri': '09:00-17:00', of at most {MAX_NAME_LENGTH} characters, "
            "or a list of it"
        )
    return [part for item in items for part in _split(item)]


@lru_cache(maxsize=1024)
def _split(text: str) -> tuple[str, ...]:
    text = " ".join(unicodedata.normalize("NFKC", text).lower().split())
    return tuple(part for part in _COMMA.split(_DASH.sub("-", text)) if part)


@lru_cache(maxsize=256)
def _parse_days(text: str) -> tuple[int, ...]:
    first_name, dash, last_name = text.partition("-")
    first = _parse_day(first_name)
    last = _parse_day(last_name) if dash else first
    return tuple((first + step) % 7 for step in range((last - first) % 7 + 1))


def _parse_day(text: str) -> int:
    found = [day for day, name in enumerate(_DAY_NAMES) if name.startswith(text.rstrip("."))]
    if len(found) != 1:
        raise ValueError(
            f"{brief(text)} is not a day; write days like 'mon', 'mon-fri' or 'sat,sun'"
        )
    return found[0]


@lru_cache(maxsize=1024)
def _parse_span(text: str) -> Span:
    first, _, last = text.replace(".m.", "m").partition("-")
    opens, closes = _TIME.fullmatch(first), _TIME.fullmatch(last)
    if not opens or not closes:
        raise ValueError(_LIKE_SPAN)
    start, end = _minutes(opens), _minutes(closes)
    if start >= DAY or end > DAY:
        raise ValueError("a span starts before 24:00; write one across midnight like '22:00-06:00'")
    if start == end:
        raise ValueError(
            "it is ambiguous, as it may be no time or all day; all day is '00:00-24:00'"
        )
    # "9:00-5:00" is far more often an office day than a shift of 20 hours.
    may_end_after_noon = not closes["half"] and 60 <= end < start < 13 * 60 and last[0] != "0"
    if may_end_after_noon or bool(opens["half"]) != bool(closes["half"]):
        raise ValueError("it is ambiguous; use the 24-hour clock, or give both times am or pm")
    return start, end if start < end else end + DAY


def _minutes(time: re.Match[str]) -> int:
    hour = int(time["hour"])
    if time["half"]:
        if not 1 <= hour <= 12:
            raise ValueError(_LIKE_SPAN)
        hour = hour % 12 + (12 if time["half"] == "pm" else 0)
    return hour * 60 + int(time["minute"] or 0)
