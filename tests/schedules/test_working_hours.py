"""`WorkingHours`: what it counts, what it reads, and what it refuses."""

import sys
from datetime import date, datetime, time, timedelta

import holidays
import pytest

from statichart_timers import InvalidTimer
from statichart_timers.schedules import WorkingHours

from .reference import local

pytestmark = pytest.mark.once

WEEKDAYS = {"mon-fri": "09:00-17:00"}
OFFICE = WorkingHours(WEEKDAYS, tz="Europe/Paris")
FRIDAY = local("2027-01-08 15:00")


@pytest.mark.parametrize(
    ("start", "duration", "end"),
    [
        ("2027-01-08 15:00", "4h", "2027-01-11 11:00"),
        ("2027-01-08 09:00", "8h", "2027-01-08 17:00"),
        ("2027-01-09 12:00", "1ms", "2027-01-11 09:00:00.001"),
        ("2027-01-09 12:00", "0s", "2027-01-09 12:00"),
        ("2027-01-11 10:00", "-2h", "2027-01-08 16:00"),
        ("2027-01-11 09:00", timedelta(days=1), "2027-01-13 17:00"),
    ],
)
def test_only_working_time_counts(start, duration, end):
    assert OFFICE.add(local(start), duration) == local(end)


@pytest.mark.parametrize(("saturday", "hours"), [("2026-03-28", 7), ("2026-10-24", 9)])
def test_a_night_shift_is_as_long_as_the_night(saturday, hours):
    nights = WorkingHours({"sat": "22:00-06:00"}, tz="Europe/Paris")
    start = local(saturday)
    assert nights.between(start, start + timedelta(days=2)) == timedelta(hours=hours)


@pytest.mark.parametrize(
    ("days_off", "end"),
    [
        (None, "2027-07-14"),
        ("FR", "2027-07-15"),
        (" fr ", "2027-07-15"),
        ([date(2027, 7, 14)], "2027-07-15"),
        (["FR", "2027-07-15"], "2027-07-16"),
        ("US-CA", "2027-07-14"),
    ],
)
def test_a_holiday_does_not_count(days_off, end):
    office = WorkingHours(WEEKDAYS, tz="Europe/Paris", holidays=days_off)
    assert office.add(local("2027-07-13 16:00"), "2h") == local(f"{end} 10:00")


def test_a_region_has_holidays_of_its_own():
    epiphany = local("2027-01-06"), local("2027-01-07")
    assert WorkingHours(WEEKDAYS, holidays="DE").between(*epiphany)
    assert not WorkingHours(WEEKDAYS, tz="Europe/Berlin", holidays="de_by").between(*epiphany)


@pytest.mark.parametrize(
    "hours",
    [
        {"Monday to Friday": "9am - 5pm"},
        {"MON\N{EN DASH}FRI": ["9:00\N{EN DASH}17:00"]},
        {"mon, tues, wed": "9-17", "thu & fri": "9h00-17h00"},
        {"mon-fri": "09:00-13:00, 12:00-17:00", "sat": []},
    ],
)
def test_hours_are_read_as_people_type_them(hours):
    assert WorkingHours(hours, tz="Europe/Paris") == OFFICE


def test_a_range_of_days_may_cross_the_weekend():
    assert list(WorkingHours({"sat-mon": "00:00-24:00"}).hours) == ["mon", "sat", "sun"]


def test_a_calendar_says_what_it_counts():
    office = WorkingHours(
        {**WEEKDAYS, "sat": ["09:00-12:00", "22:00-02:00"]}, tz="UTC", holidays=["FR", "2027-01-04"]
    )
    assert str(office) == (
        "Mon-Fri 09:00-17:00, Sat 09:00-12:00 & 22:00-02:00, UTC, except holidays (FR, 1 date)"
    )
    assert eval(repr(office)) == office


@pytest.mark.parametrize(
    ("hours", "message"),
    [
        ({}, "must hold some working time"),
        ({"mon": []}, "must hold some working time"),
        ("09:00-17:00", "must be a dict"),
        ({"t": "09:00-17:00"}, "'t' is not a day"),
        ({0: "09:00-17:00"}, "give text"),
        ({"mon": (time(9), time(17, 30, 15, 123456))}, r"time\(17, 30, 15, 123456\).*give text"),
        ({"mon": "09:00"}, "write a span like"),
        ({"mon": "09:00-25:00"}, "across midnight"),
        ({"mon": "09:00-09:00"}, "no time or all day"),
        ({"mon": "9:00-5:00"}, "use the 24-hour clock"),
        ({**WEEKDAYS, "fri": "09:00-12:00"}, "Name each day once"),
        ({"mon": ["09:00-17:00"] * 101}, "at most 100"),
    ],
)
def test_bad_hours_are_refused_by_name(hours, message):
    with pytest.raises(InvalidTimer, match=f"^hours .*{message}"):
        WorkingHours(hours)


@pytest.mark.parametrize(
    ("days_off", "message"),
    [
        ("XX", "knows no such country"),
        ("US-XX", "knows no such country"),
        ("MON", "knows no such country"),
        (["25/12/2030"], "give a date such as"),
        ([datetime(2030, 12, 25)], "not a datetime"),
        (holidays.country_holidays("FR"), "must be a code"),
        (iter(date.today, None), "at most 40,000"),
    ],
)
def test_bad_holidays_are_refused_by_name(days_off, message):
    with pytest.raises(InvalidTimer, match=f"^holidays .*{message}"):
        WorkingHours(WEEKDAYS, holidays=days_off)


@pytest.mark.parametrize(
    ("code", "day", "hours"),
    [
        ("SE", "2027-01-10", 8),  # a Sunday
        ("CH-Zug", "2027-12-08", 0),
        ("ch-zug", "2027-12-08", 0),
        ("CH-ZÜRICH", "2027-12-08", 8),
        ("de-augsburg", "2027-08-08", 0),
        ("GB", "2027-03-29", 8),  # Easter Monday
        ("GB-ENG", "2027-03-29", 0),
    ],
)
def test_a_code_gives_the_holidays_of_its_place(code, day, hours):
    shop = WorkingHours({"mon-sun": "09:00-17:00"}, tz="Europe/Paris", holidays=code)
    assert shop.between(local(f"{day} 00:00"), local(f"{day} 23:00")) == timedelta(hours=hours)


def test_a_code_without_the_package_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "holidays", None)
    with pytest.raises(InvalidTimer, match=r"statichart-timers\[holidays\]"):
        WorkingHours(WEEKDAYS, holidays="NZ")


def test_days_are_ambiguous_under_a_calendar():
    with pytest.raises(InvalidTimer, match=r"'2d'.*ambiguous"):
        OFFICE.add(FRIDAY, "2d")


def test_a_search_stops_at_a_hundred_years():
    with pytest.raises(InvalidTimer, match=r"be 100 hours: .* less working time than that"):
        WorkingHours({"mon": "09:00-09:01"}).add(FRIDAY, timedelta(hours=100))
    with pytest.raises(InvalidTimer, match="end must be within 100 years"):
        OFFICE.between(FRIDAY, FRIDAY.replace(year=2200))
