"""`Every` and `Cron`: what they answer, what they say, and what they refuse."""

import pickle
from dataclasses import FrozenInstanceError
from datetime import UTC, date, datetime, timedelta, timezone
from random import Random
from zoneinfo import ZoneInfo

import pytest

from statichart_timers import InvalidTimer
from statichart_timers.schedules import Cron, Every

from .reference import local, utc

pytestmark = pytest.mark.once

PARIS = "Europe/Paris"
JANUARY_31 = local("2027-01-31 09:00")


def shown(rule, after, count):
    """What the rule's own clock shows at its next occurrences."""
    found = []
    while len(found) < count and (after := rule.next_after(after)):
        found.append(after.astimezone(ZoneInfo(rule.tz)).isoformat(" ", "minutes"))
    return found


def test_a_short_month_does_not_move_the_later_ones():
    assert shown(Every(months=1, anchor=JANUARY_31, tz=PARIS), JANUARY_31, 3) == [
        "2027-02-28 09:00+01:00",
        "2027-03-31 09:00+02:00",
        "2027-04-30 09:00+02:00",
    ]


def test_a_leap_day_comes_back():
    anchor = utc("2028-02-29")
    days = [text[:10] for text in shown(Every(years=1, anchor=anchor, tz="UTC"), anchor, 4)]
    assert days == ["2029-02-28", "2030-02-28", "2031-02-28", "2032-02-29"]


def test_no_month_is_missed_in_four_centuries():
    months = [text[:7] for text in shown(Every(months=1, anchor=JANUARY_31), JANUARY_31, 4800)]
    assert months == [f"{2027 + n // 12}-{n % 12 + 1:02}" for n in range(1, 4801)]


def test_the_anchor_is_the_first_occurrence():
    assert Every("1h", anchor=JANUARY_31).next_after(utc("2020-01-01")) == JANUARY_31


def test_without_an_anchor_a_rule_counts_from_the_moment():
    assert Every("15m").next_after(JANUARY_31) == JANUARY_31 + timedelta(minutes=15)
    assert Every(months=1, tz=PARIS).next_after(JANUARY_31) == local("2027-02-28 09:00")


@pytest.mark.parametrize(
    "rule",
    [Cron("30 2 * * *", tz=PARIS), Every(days=1, anchor=local("2026-01-01 02:30"), tz=PARIS)],
)
def test_a_skipped_time_and_a_repeated_one_each_fire_once(rule):
    assert shown(rule, utc("2026-03-28 12:00"), 2) == [
        "2026-03-29 03:00+02:00",
        "2026-03-30 02:30+02:00",
    ]
    assert shown(rule, utc("2026-10-24 12:00"), 2) == [
        "2026-10-25 02:30+02:00",
        "2026-10-26 02:30+01:00",
    ]


def test_a_day_that_a_country_skipped_fires_once():
    rule = Every(days=1, anchor=local("2011-12-01 09:00", "Pacific/Apia"), tz="Pacific/Apia")
    assert shown(rule, local("2011-12-29 12:00", "Pacific/Apia"), 2) == [
        "2011-12-31 00:00+14:00",
        "2011-12-31 09:00+14:00",
    ]


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("@hourly", "2027-01-31 10:00"),
        ("@daily", "2027-02-01 00:00"),
        (" @Midnight\n", "2027-02-01 00:00"),
        ("@weekly", "2027-02-07 00:00"),
        ("@monthly", "2027-02-01 00:00"),
        ("@yearly", "2028-01-01 00:00"),
        ("@annually", "2028-01-01 00:00"),
        ("0  9\t* * mon-fri", "2027-02-01 09:00"),
        ("0 0 L * *", "2027-02-28 00:00"),
        ("0 0 * * 5L", "2027-02-26 00:00"),
        ("0 0 * * MON#2", "2027-02-08 00:00"),
        ("0 0 13 * FRI", "2027-02-05 00:00"),  # either day will do, as in cron
        ("0 0 29 2 *", "2028-02-29 00:00"),
        ("0 0 * 2 MON#5", "2044-02-29 00:00"),
    ],
)
def test_cron_reads_the_usual_spellings(expression, expected):
    assert Cron(expression, tz=PARIS).next_after(JANUARY_31) == local(expected)


@pytest.mark.parametrize(
    ("expression", "same"),
    [
        ("0 8 * * MON-SUN", "0 8 * * *"),
        ("0 8 * * sat-sun", "0 8 * * 6,0"),
        ("0 8 * * FRI-MON", "0 8 * * 5,6,0,1"),
        ("0 8 * * 7-2,THU", "0 8 * * 0,1,2,4"),
        ("0 8 * * THU-TUE/2", "0 8 * * 4,6,1"),
        ("0 8 ? * MON", "0 8 * * MON"),
        ("0 8 15 * ?", "0 8 15 * *"),
        ("0 22-2 * * *", "0 22,23,0,1,2 * * *"),
        ("0 8 30-2 NOV-FEB *", "0 8 30,31,1,2 11,12,1,2 *"),
    ],
)
def test_a_range_may_wrap_around_and_a_question_mark_is_any_day(expression, same):
    assert shown(Cron(expression), JANUARY_31, 30) == shown(Cron(same), JANUARY_31, 30)


def test_a_day_field_that_starts_with_a_star_narrows_the_other():
    rule = Cron("0 8 */2 * MON", tz=PARIS)
    assert [day[5:10] for day in shown(rule, JANUARY_31, 2)] == ["02-01", "02-15"]
    assert "every second day of month if it's on Monday" in str(rule)


def test_until_is_inclusive():
    assert len(shown(Every("1h", until=JANUARY_31 + timedelta(hours=2)), JANUARY_31, 9)) == 2


def test_a_date_is_the_whole_of_that_day_in_the_rules_zone():
    hourly = Every("1h", anchor=date(2027, 2, 1), until=date(2027, 2, 1), tz=PARIS)
    found = shown(hourly, JANUARY_31, 99)
    assert (found[0], found[-1]) == ("2027-02-01 00:00+01:00", "2027-02-01 23:00+01:00")


def test_the_zone_is_the_projects_by_default(settings):
    settings.TIME_ZONE = "Asia/Tokyo"
    assert Cron("@daily").tz == Every(days=1).tz == "Asia/Tokyo"


@pytest.mark.parametrize(
    ("tz", "name"),
    [(ZoneInfo(PARIS), PARIS), (UTC, "UTC"), (" america/new york ", "America/New_York")],
)
def test_a_zone_is_kept_by_its_name(tz, name):
    assert Cron("@daily", tz=tz).tz == name


def test_without_use_tz_times_are_naive_in_the_projects_zone(settings):
    settings.USE_TZ, settings.TIME_ZONE = False, PARIS
    rule = Cron("0 9 * * *", tz="America/New_York")
    assert rule.next_after(datetime(2027, 1, 31, 9)) == datetime(2027, 1, 31, 15)


def test_a_distant_moment_is_reached_without_counting_the_occurrences():
    anchor, moment = utc("1000-01-02"), utc("8999-01-01")
    assert Every("100ms", anchor=anchor).next_after(moment) == utc("8999-01-01 00:00:00.1")
    assert Every(days=1, anchor=anchor, tz="UTC").next_after(moment) == utc("8999-01-02")
    assert Every(years=100).next_after(moment) is None


def test_a_rule_is_a_frozen_value():
    rule = Cron("@daily", tz=PARIS)
    assert {rule, Cron("0 0 * * *", tz=ZoneInfo(PARIS)), pickle.loads(pickle.dumps(rule))} == {rule}
    assert rule != Cron("@daily", tz=PARIS, times=2)
    assert repr(rule) == "Cron(expression='0 0 * * *', tz='Europe/Paris')"
    with pytest.raises(FrozenInstanceError):
        rule.times = 2


@pytest.mark.parametrize(
    ("rule", "words"),
    [
        (Every("15m"), "every 15 minutes"),
        (Cron("*/45 * * * *", tz="UTC"), "at minutes 0 and 45 of every hour (*/45 * * * *), UTC"),
        (Every("1d", times=3), "every 24 hours, 3 times"),
        (Every("1.5s", catch_up=False), "every 1.5 seconds, without catching up"),
        (Every(days=2, tz=PARIS), "every 2 days, Europe/Paris"),
        (
            Every(weeks=1, anchor=JANUARY_31, tz=PARIS),
            "every week on Sunday at 09:00, Europe/Paris",
        ),
        (
            Every(months=1, anchor=JANUARY_31, tz=PARIS, until=date(2028, 1, 1)),
            "every month on day 31 at 09:00, Europe/Paris, until 2028-01-01 23:59",
        ),
        (Every(years=1, anchor=JANUARY_31, tz="UTC"), "every year on 31 January at 08:00, UTC"),
        (
            Cron("0 9 * * mon-fri", tz=PARIS),
            "at 09:00 on Monday through Friday (0 9 * * MON-FRI), Europe/Paris",
        ),
    ],
)
def test_a_rule_says_what_it_does(rule, words):
    assert str(rule) == words


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "interval is missing"),
        ({"interval": "0s"}, "interval must be at least 100 ms"),
        ({"interval": "-1h"}, "interval cannot be '-1h'"),
        ({"interval": 15}, "interval cannot be 15"),
        ({"interval": "1 month"}, r"write Every\(months=1\)"),
        ({"interval": "1h", "days": 1}, "interval cannot be given with days"),
        ({"months": 1, "days": 1}, "days cannot be given with months"),
        ({"days": 0}, "days must be from 1 to 36,525, not 0"),
        ({"years": 101}, "years must be from 1 to 100"),
        ({"months": 1.5}, "months must be an int"),
        ({"days": 1, "times": 0}, "times must be from 1"),
        ({"days": 1, "catch_up": "no"}, "catch_up must be True or False"),
        ({"days": 1, "tz": "Europe/Pariss"}, "tz cannot be 'Europe/Pariss'"),
        ({"days": 1, "tz": "Europe"}, "tz cannot be 'Europe'"),
        ({"days": 1, "tz": "../zone"}, "tz cannot be '../zone'"),
        ({"days": 1, "tz": "localtime"}, "another zone on each machine"),
        ({"days": 1, "tz": ""}, "tz must be 1 to 255"),
        ({"days": 1, "tz": timezone(timedelta(hours=1))}, "tz must be a name"),
        ({"days": 1, "anchor": datetime(2027, 1, 1)}, "anchor must be aware"),
        ({"days": 1, "until": "2027-01-01"}, "until must be a datetime or a date"),
        ({"days": 1, "until": date.max}, "until must be in the years 1000 to 9000"),
        ({"days": 1, "anchor": JANUARY_31, "until": date(2027, 1, 1)}, "before the anchor"),
    ],
)
def test_a_bad_every_is_refused_by_name(arguments, message):
    with pytest.raises(InvalidTimer, match=message):
        Every(**arguments)


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("0 0 30 2 *", "bad day-of-month"),
        ("60 * * * *", "bad minute"),
        ("*/0 * * * *", "bad minute"),
        ("0 0 * * MON#1/2", "bad day-of-week"),
        ("0 0 */30 * MON#2", "no date ever matches it"),
        ("* * * * * *", "six fields are ambiguous"),
        ("*/90 * * * *", r"Write Every\('90m'\)"),
        ("0 */48 * * *", r"Write Every\('48h'\)"),
        ("0 0 */45 * *", r"Write Every\(days=45\)"),
        ("0 0 1 1/18 *", r"Write Every\(months=18\)"),
        ("0 0 * * */14", r"Write Every\(days=14\)"),
        ("0 0 25-5/2 * *", "bad day-of-month"),
        ("0 0 * * 9-1", "bad day-of-week"),
        ("? * * * *", "bad minute"),
        ("* * *", "give five fields"),
        ("@reboot", "or one of @yearly"),
        ("1," * 200 + "1 * * * *", "1 to 255 characters"),
        (None, "must be a string"),
    ],
)
def test_a_bad_expression_is_refused_by_name(expression, message):
    with pytest.raises(InvalidTimer, match=f"^expression .*{message}"):
        Cron(expression)


def test_any_expression_is_refused_or_works_in_full():
    random = Random(1)
    pieces = [*"*/-,#LW?01257²٣", "12", "31", "LW", "MON", "FEB", "*/", "1-5"]
    accepted = 0
    for _ in range(4000):
        fields = [random.choice(["*", "1", "2,3"]) for _ in range(5)]
        fields[random.randrange(5)] = "".join(random.choices(pieces, k=random.randint(1, 4)))
        try:
            rule = Cron(" ".join(fields))
        except InvalidTimer:
            continue
        accepted += 1
        assert rule.next_after(JANUARY_31) > JANUARY_31
        assert rule.expression in str(rule)
    assert accepted > 200
