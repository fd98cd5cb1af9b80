"""The stored form of rules and calendars. Add cases here, and never change one."""

import json
from datetime import date

import pytest

from statichart_timers import CorruptPayload, InvalidTimer
from statichart_timers.schedules import Cron, Every, WorkingHours
from statichart_timers.schedules._stored import anchored, from_data, to_data

from .reference import utc

pytestmark = pytest.mark.once

MOMENT = utc("2027-01-31 08:00")
DAILY = {"v": 1, "kind": "cron", "expression": "0 0 * * *", "tz": "UTC", "catch_up": True}
STORED = [
    (Cron("@daily", tz="UTC"), DAILY),
    (
        Every("15m", tz="UTC", times=3, catch_up=False),
        {
            "v": 1,
            "kind": "every",
            "microseconds": 900_000_000,
            "tz": "UTC",
            "times": 3,
            "catch_up": False,
        },
    ),
    (
        Every(months=1, anchor=MOMENT, tz="Europe/Paris", until=date(2028, 1, 1)),
        {
            "v": 1,
            "kind": "every",
            "months": 1,
            "anchor": "2027-01-31T08:00:00.000000+00:00",
            "tz": "Europe/Paris",
            "until": "2028-01-01T22:59:59.999999+00:00",
            "catch_up": True,
        },
    ),
    (
        WorkingHours({"fri-sat": "10pm-6am"}, tz="UTC", holidays=[date(2027, 1, 4), "us-ca"]),
        {
            "v": 1,
            "kind": "working_hours",
            "hours": {"fri": ["22:00-06:00"], "sat": ["22:00-06:00"]},
            "holidays": ["US-CA", "2027-01-04"],
            "tz": "UTC",
        },
    ),
]


@pytest.mark.parametrize(("value", "data"), STORED)
def test_a_value_is_stored_as_plain_data_and_loads_under_other_settings(value, data, settings):
    assert json.loads(json.dumps(to_data(value))) == data
    settings.USE_TZ, settings.TIME_ZONE = False, "Asia/Tokyo"
    assert from_data(data) == value


@pytest.mark.parametrize(
    "data", [None, [], {}, {**DAILY, "v": 2}, {**DAILY, "kind": "lunar"}, {**DAILY, "until": "x"}]
)
def test_data_of_another_shape_is_corrupt(data):
    with pytest.raises(CorruptPayload, match="stored rule or calendar cannot be read"):
        from_data(data)


def test_a_zone_that_this_machine_lacks_is_not_corruption():
    with pytest.raises(InvalidTimer, match="Mars/Olympus"):
        from_data({**DAILY, "tz": "Mars/Olympus"})


def test_only_an_every_without_an_anchor_takes_one():
    rule = Every("1h")
    assert anchored(rule, MOMENT) == Every("1h", anchor=MOMENT)
    assert rule.anchor is None
    for other in (Cron("@daily"), Every("1h", anchor=utc("2020-01-01"))):
        assert anchored(other, MOMENT) is other


def test_a_rule_that_was_anchored_past_its_end_loads_and_has_no_occurrence():
    rule = from_data(to_data(anchored(Every("1h", until=date(2020, 1, 1)), MOMENT)))
    assert rule.next_after(MOMENT) is None


def test_a_stored_series_goes_on_with_a_step_that_is_too_long():
    rule = from_data(to_data(Cron("@daily", tz="UTC")) | {"expression": "*/90 * * * *"})
    assert rule.next_after(utc("2027-01-01 10:30")) == utc("2027-01-01 11:00")
    assert str(rule) == "at the start of every hour (*/90 * * * *), UTC"


def test_a_year_without_holidays_is_refused_and_in_a_stored_calendar_is_logged(caplog):
    office = WorkingHours({"mon-fri": "09:00-17:00"}, tz="UTC", holidays="FR")
    monday = utc("2150-01-05 09:00")
    with pytest.raises(InvalidTimer, match="no data for 'FR' in 2150"):
        office.add(monday, "1h")
    assert from_data(to_data(office)).add(monday, "1h") == utc("2150-01-05 10:00")
    assert "no data for 'FR' in 2150" in caplog.text
