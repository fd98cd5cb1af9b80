"""Seeded random rules and calendars agree with the reference where the clock changes."""

from bisect import bisect_left, bisect_right
from datetime import UTC, date, datetime, timedelta
from functools import partial
from random import Random
from zoneinfo import ZoneInfo

import pytest

from statichart_timers.schedules import Cron, Every, WorkingHours
from statichart_timers.schedules._stored import from_data, to_data

from . import reference
from .reference import CLOCK_CHANGES, DAY, MINUTE

pytestmark = [pytest.mark.once, pytest.mark.parametrize(("zone", "day"), CLOCK_CHANGES)]

DAY_NAMES = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"]
NIGHT = [23, 0, 1, 2, 2, 3]


@pytest.fixture
def random(zone, day):
    return Random(f"{zone} {day}")


@pytest.fixture
def clock(zone, day):
    return reference.ticks(zone, day)


def assert_fires_at(rule, expected, clock, random):
    rule = from_data(to_data(rule))
    start, end = clock[0][0], clock[-1][0]
    change = next(at for at, wall in clock if wall - clock[0][1] != at - start)
    # From the occurrences nearest to the change, and from any moment, even in a repeated hour.
    moments = sorted(expected, key=lambda at: abs(at - change))[:70]
    moments += [change + random.uniform(-2, 2) * span for span in [60 * MINUTE, DAY] * 10]
    for moment in [start, *moments]:
        answer = rule.next_after(moment.astimezone(ZoneInfo(rule.tz)))
        later = expected[bisect_right(expected, moment) :]
        assert (answer == later[0]) if later else (answer > end), (rule, moment)


def cron_field(random, low, high, likely):
    """The text of a field, and the values that it stands for."""
    some = sorted({random.choice(likely), random.choice(likely), random.randint(low, high)})
    step = random.randint(2, high // 2)
    return random.choice(
        [
            ("*", range(low, high + 1)),
            (f"*/{step}", range(low, high + 1, step)),
            (f"{some[0]}", some[:1]),
            (",".join(map(str, some)), some),
            (f"{some[0]}-{some[-1]}", range(some[0], some[-1] + 1)),
        ]
    )


def cron_matches(minutes, hours, weekdays, wall):
    return wall.minute in minutes and wall.hour in hours and wall.isoweekday() % 7 in weekdays


def test_cron_fires_when_the_clock_matches(zone, clock, random):
    for _ in range(15):
        minute, minutes = cron_field(random, 0, 59, [0, 15, 30, 45])
        hour, hours = cron_field(random, 0, 23, NIGHT)
        weekday, weekdays = cron_field(random, 0, 6, [0, 6])
        watch = reference.showing if len(hours) == 24 else reference.first_reached
        expected = watch(clock, partial(cron_matches, minutes, hours, weekdays))
        assert_fires_at(Cron(f"{minute} {hour} * * {weekday}", tz=zone), expected, clock, random)


def test_steps_on_the_calendar_keep_the_anchors_day_and_time(zone, day, clock, random):
    fired = 0
    for _ in range(30):
        unit = random.choice(["days", "days", "weeks", "months", "years"])
        count, steps = random.randint(1, 3), random.randint(5, 9)
        wall = datetime.fromisoformat(day) - random.choice([0, 0, 1]) * DAY
        wall = wall.replace(hour=random.choice(NIGHT), minute=random.choice([0, 15, 30, 45]))
        if unit in ("days", "weeks"):
            wall -= timedelta(**{unit: count * steps})
        else:
            wall = wall.replace(year=wall.year - count * steps, day=min(wall.day, 28))
        anchor = wall.replace(tzinfo=ZoneInfo(zone)).astimezone(UTC)
        wall = anchor.astimezone(ZoneInfo(zone)).replace(tzinfo=None)  # it may have been skipped
        expected = reference.first_reached(
            clock, partial(reference.is_step_from, wall, unit, count)
        )
        assert_fires_at(Every(**{unit: count}, anchor=anchor, tz=zone), expected, clock, random)
        fired += len(expected)
    assert fired >= 30


def test_an_interval_takes_no_notice_of_the_clock(zone, clock, random):
    for _ in range(8):
        interval = random.choice([7, 60, 90, 1440]) * MINUTE
        anchor = clock[0][0] + random.randint(-(10**6), 2000) * MINUTE
        expected = [at for at, _ in clock[1:] if at >= anchor and not (at - anchor) % interval]
        rule = Every(interval, anchor=anchor.astimezone(ZoneInfo(zone)), tz=zone)
        assert_fires_at(rule, expected, clock, random)


def random_calendar(random, zone, day):
    spans = [
        (weekday, random.choice([*NIGHT, 9, 14]) * 60 + random.choice([0, 15, 30]), length)
        for weekday in range(7)
        for length in random.sample([15, 45, 60, 180, 480, 1425], random.randint(0, 3))
    ]
    hours = {}
    for weekday, opens, length in spans:
        ends = [f"{minute // 60 % 24:02}:{minute % 60:02}" for minute in (opens, opens + length)]
        hours.setdefault(DAY_NAMES[weekday], []).append("-".join(ends))
    holidays = [date.fromisoformat(day) + n * DAY for n in range(-3, 3) if random.random() < 0.2]
    calendar = from_data(to_data(WorkingHours(hours, tz=zone, holidays=holidays)))
    return calendar, partial(reference.is_working, spans, holidays)


def test_working_time_is_the_minutes_in_which_the_clock_is_within_a_span(zone, day, clock, random):
    for _ in range(8):
        calendar, is_working = random_calendar(random, zone, day)
        worked = [instant for instant, wall in clock if is_working(wall)]
        for _ in range(40):
            start, end = sorted(instant for instant, _ in random.sample(clock, 2))
            minutes = worked[bisect_left(worked, start) : bisect_left(worked, end)]
            total, case = len(minutes) * MINUTE, (calendar, start, end)
            assert calendar.between(start, end) == total == -calendar.between(end, start), case
            if minutes:
                assert calendar.add(start, total) == minutes[-1] + MINUTE, case
                assert calendar.add(end, -total) == minutes[0], case
