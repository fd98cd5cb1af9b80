import math
import time
from contextlib import suppress
from datetime import timedelta
from fractions import Fraction

import pytest
from django.utils.duration import duration_iso_string, duration_string
from hypothesis import given
from hypothesis import strategies as st

from statichart_timers import InvalidTimer, parse_duration
from statichart_timers._core.durations import parse_offset, parse_working_time
from statichart_timers.backoff import exponential

pytestmark = pytest.mark.once

SPELLINGS = {
    0: ["0s", "PT0S", timedelta(0)],
    0.5: ["500ms", ".5s", "0.5 seconds", "500 MS"],
    5400: [
        *("1h30m", "1h 30m", "1H30M", "1.5h", "90 min", " 90\N{NO-BREAK SPACE}minutes\n"),
        *("1 hour, 30 minutes", "1 hr. and 30 mins", "PT1H30M", "pt90m", "1:30:00", "+90m"),
    ],
    3630: ["1h .5m", "PT1H.5M", "1h 0:00:30", "60M 30S"],
    604_800: [
        *("7d", "7 days", "1 week", "P7D", "P1W", "\N{FULLWIDTH DIGIT SEVEN}d", "168:00:00"),
        *("7 00:00:00", "7 days 00:00:00", "7 days, 0:00:00", "6d 24:00:00", "P0Y0M7DT0H0M0S"),
        "0 years 0 mons 7 days 0 hours 0 mins 0.00 secs",
    ],
}


@pytest.mark.parametrize(("seconds", "text"), [(s, t) for s in SPELLINGS for t in SPELLINGS[s]])
def test_a_duration_is_read_as_people_type_it(seconds, text):
    assert parse_duration(text) == timedelta(seconds=seconds)


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        *((bare, "no unit") for bare in (30, 1.5, "30", "1.5")),
        *((text, "length varies") for text in ("1 month", "2y", "P1M", "P1Y2D", "1mo")),
        *((text, "may be months") for text in ("3M", "3 M.", "1M15d", "1M 2 weeks")),
        *((text, "dot before the hours") for text in ("7.00:00:00", "1d.02:00:00", "1.5:00:00")),
        *((text, "dot between") for text in ("1hr.30min", "1 min.5 sec", "1s." * 22 + "!")),
        *((text, "not a plain digit") for text in ("10³s", "1½h", "\N{CIRCLED DIGIT TWO}0s")),
        *((text, "write it like") for text in ("7 30", "7 30:00", "1:02:03:04", "1h 7 00:00:00")),
        *((text, "write it like") for text in ("1:60:00", "1:00:000", "PT", "-", "+-1h", "1 000s")),
        *((far, "0 to 100 years") for far in ("9" * 99 + ":00:00", "-1 day, 22:00:00")),
        pytest.param(10**5000, "no unit", id="huge"),
        ("1:30", "hours or minutes"),
        ("1,500ms", "comma"),
        *((far, "0 to 100 years") for far in ("-1s", "36526d", "9" * 99 + "w", timedelta(-1))),
        ("5 parsecs", "'parsecs' is not a unit"),
        *((text, "write it like") for text in ("", "soon", "1h30", "inf s", "nan", "P", "1e3s")),
        ("1s" * 200, "longer than"),
        (None, "timedelta or a string"),
    ],
)
def test_an_ambiguous_or_wrong_duration_is_refused_with_the_reason(value, reason):
    with pytest.raises(InvalidTimer, match=f"^after .*{reason}"):
        parse_duration(value, field="after")


def test_a_negative_timedelta_is_shown_as_people_say_it():
    with pytest.raises(InvalidTimer, match=r"^after cannot be minus 1:00:00: "):
        parse_duration(timedelta(hours=-1), field="after")


@given(
    st.timedeltas(timedelta(days=-36_525), timedelta(days=36_525)),
    st.sampled_from([str, duration_string, duration_iso_string]),
)
def test_what_python_and_django_print_reads_back(duration, printed):
    assert parse_offset(printed(duration), field="by") == duration
    assert parse_duration(printed(abs(duration))) == abs(duration)


SECONDS = {"ms": Fraction(1, 1000), "s": 1, "min": 60, "m": 60, "hr": 3600, "d": 86_400}
numbers = st.from_regex(r"[0-9]{1,3}(\.[0-9]{1,9})?|\.[0-9]{1,3}", fullmatch=True)
gaps = st.sampled_from(["", " ", ", ", ". ", " and ", ".", ",", ":", "-", "/", ".."])
terms = st.tuples(numbers, st.sampled_from(["", " "]), st.sampled_from(list(SECONDS)), gaps)


def assert_spelt_time_or_refusal(text, seconds, *, must_read):
    try:
        assert parse_duration(text) == timedelta(microseconds=math.ceil(seconds * 10**6))
    except InvalidTimer:
        assert not must_read


@given(st.lists(terms, min_size=1, max_size=4))
def test_terms_give_the_time_that_they_spell_or_are_refused(parts):
    text = "".join(map("".join, parts))
    seconds = sum(Fraction(count) * SECONDS[unit] for count, _, unit, _ in parts)
    plain = all(gap in (" ", ", ", ". ") for *_, gap in parts)
    assert_spelt_time_or_refusal(text, seconds, must_read=plain)


@given(
    st.integers(0, 999),
    st.sampled_from([" ", " days, ", " day ", "d", "d ", ".", "d.", ":", ",", "-", "+", "T"]),
    st.tuples(st.integers(0, 99), st.integers(0, 59), st.integers(0, 59)),
    st.from_regex(r"(\.[0-9]{1,15})?", fullmatch=True),
)
def test_days_and_a_clock_give_the_time_that_they_spell_or_are_refused(days, gap, clock, fraction):
    text = "{}{}{:02}:{:02}:{:02}{}".format(days, gap, *clock, fraction)
    seconds = days * 86_400 + clock[0] * 3600 + clock[1] * 60 + clock[2] + Fraction("0" + fraction)
    assert_spelt_time_or_refusal(text, seconds, must_read=gap.endswith((" ", "d")))


@given(
    st.lists(st.none() | numbers, min_size=5, max_size=5).filter(any),
    st.sampled_from([str.upper, str.lower]),
)
def test_iso_8601_gives_the_time_that_it_spells(counts, case):
    parts = [count + unit if count else "" for count, unit in zip(counts, "WDHMS", strict=True)]
    text = "P{}{}T{}{}{}".format(*parts).removesuffix("T")
    units = zip(counts, (604_800, 86_400, 3600, 60, 1), strict=True)
    seconds = sum(Fraction(count or 0) * unit for count, unit in units)
    assert_spelt_time_or_refusal(case(text), seconds, must_read=True)


@given(st.text("0123456789 .,:+-PTDWMhms", max_size=12))
def test_any_text_is_read_or_raises_invalid_timer(text):
    with suppress(InvalidTimer):
        assert abs(parse_offset(text, field="by")) <= timedelta(days=36_525)


def test_nothing_takes_long_to_refuse():
    began = time.process_time()
    for piece in ("1s.", "1s. ", "1s", "1", "1.", "1:", "1M", "1 ", "1d", ".1h", "1 and ", "a"):
        for start in ("", "P", "PT", "-"):
            with pytest.raises(InvalidTimer):
                parse_duration(start + piece * (250 // len(piece)) + "!")
    assert time.process_time() - began < 2


@pytest.mark.parametrize(
    "value",
    [
        *("-2h", "-1h60m", "\N{MINUS SIGN}2 hours", "-PT2H", "-2:00:00", timedelta(hours=-2)),
        *("-1 day, 22:00:00", "-1 22:00:00"),
    ],
)
def test_an_offset_may_be_negative(value):
    assert parse_offset(value, field="by") == timedelta(hours=-2)


@pytest.mark.parametrize("text", ["-1d 22:00:00", "1h -30m", "--2h", "-36526d", "-3M", "-5"])
def test_an_unclear_or_distant_offset_is_refused(text):
    with pytest.raises(InvalidTimer, match=r"^by cannot be"):
        parse_offset(text, field="by")


@pytest.mark.parametrize(
    "text", ["2d", "1 week", "P1D", "P1W", "1 00:00:00", "1 day, 0:00:00", "4h 0.5d", "1d 1:00:00"]
)
def test_working_time_refuses_days_in_any_spelling(text):
    with pytest.raises(InvalidTimer, match=r"^after .*ambiguous.*in hours"):
        parse_working_time(text, field="after")


@pytest.mark.parametrize("value", ["48h", "48:00:00", "P0DT48H", "0 48:00:00", timedelta(days=2)])
def test_working_time_takes_hours_and_any_timedelta(value):
    assert parse_working_time(value, field="after") == timedelta(hours=48)


def test_working_time_is_negative_only_where_that_is_allowed():
    assert parse_working_time("-2h", field="by", signed=True) == timedelta(hours=-2)
    with pytest.raises(InvalidTimer, match="0 to 100 years"):
        parse_working_time("-2h", field="after")


def test_the_default_backoff_doubles_with_jitter_up_to_an_hour():
    waits = {exponential(3).total_seconds() for _ in range(50)}
    assert len(waits) > 1
    assert 8 <= min(waits) <= max(waits) <= 8.8
    assert exponential(12) == exponential(10**6) == timedelta(hours=1)
