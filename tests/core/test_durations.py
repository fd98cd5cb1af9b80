from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from statichart_timers import InvalidTimer, parse_duration
from statichart_timers.backoff import exponential

pytestmark = pytest.mark.sqlite  # no database is involved, so one pass is enough

SPELLINGS = {
    0: ["0s", "PT0S", timedelta(0)],
    0.5: ["500ms", ".5s", "0.5 seconds", "500 MS"],
    5400: [
        *("1h30m", "1h 30m", "1H30M", "1.5h", "90 min", " 90\N{NO-BREAK SPACE}minutes\n"),
        *("1 hour, 30 minutes", "1 hr. and 30 mins", "PT1H30M", "pt90m", "1:30:00", "+90m"),
    ],
    604_800: ["7d", "7 days", "1 week", "P7D", "P1W", "\N{FULLWIDTH DIGIT SEVEN}d"],
}


@pytest.mark.parametrize(("seconds", "text"), [(s, t) for s in SPELLINGS for t in SPELLINGS[s]])
def test_a_duration_is_read_as_people_type_it(seconds, text):
    assert parse_duration(text) == timedelta(seconds=seconds)


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        *((bare, "no unit") for bare in (30, 1.5, "30", "1.5")),
        *((text, "length varies") for text in ("1 month", "2y", "P1M", "P1Y2D", "1mo")),
        ("3M", "may be months"),
        ("1:30", "hours or minutes"),
        ("1,500ms", "comma"),
        *((far, "0 to 100 years") for far in ("-1s", "36526d", "9" * 99 + "w", timedelta(-1))),
        ("5 parsecs", "'parsecs' is no unit"),
        *((text, "write it like") for text in ("", "soon", "1h30", "inf s", "nan", "P", "1e3s")),
        ("1s" * 200, "longer than"),
        (None, "timedelta or a string"),
    ],
)
def test_an_ambiguous_or_wrong_duration_is_refused_with_the_reason(value, reason):
    with pytest.raises(InvalidTimer, match=f"^after .*{reason}"):
        parse_duration(value, field="after")


@given(st.timedeltas(timedelta(0), timedelta(days=36_525)))
def test_a_printed_timedelta_reads_back(duration):
    assert parse_duration(str(duration)) == duration


def test_the_default_backoff_doubles_with_jitter_up_to_an_hour():
    waits = {exponential(3).total_seconds() for _ in range(50)}
    assert len(waits) > 1
    assert 8 <= min(waits) <= max(waits) <= 8.8
    assert exponential(12) == exponential(10**6) == timedelta(hours=1)
