"""A slow, plain reference: it watches a wall clock, minute by minute.

It shares no code with the product, and uses neither cronsim nor dateutil.
"""

from calendar import monthrange
from datetime import UTC, datetime, timedelta
from functools import cache
from zoneinfo import ZoneInfo

MINUTE = timedelta(minutes=1)
DAY = timedelta(days=1)

# Lord Howe moves by half an hour. São Paulo skipped midnight, and went back into the day before.
CLOCK_CHANGES = [
    ("Europe/Paris", "2026-03-29"),
    ("Europe/Paris", "2026-10-25"),
    ("America/New_York", "2026-03-08"),
    ("America/New_York", "2026-11-01"),
    ("Australia/Lord_Howe", "2026-04-05"),
    ("Australia/Lord_Howe", "2026-10-04"),
    ("America/Sao_Paulo", "2018-02-18"),
    ("America/Sao_Paulo", "2018-11-04"),
]


def utc(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


def local(text, zone="Europe/Paris"):
    return datetime.fromisoformat(text).replace(tzinfo=ZoneInfo(zone)).astimezone(UTC)


@cache
def ticks(zone, day):
    """Each minute of the six days around `day`, as (instant, what the clock shows)."""
    instants = (utc(day) - 3 * DAY + number * MINUTE for number in range(6 * 24 * 60))
    return [(at, at.astimezone(ZoneInfo(zone)).replace(tzinfo=None)) for at in instants]


def first_reached(clock, matches):
    """The instants at which the clock first shows a matching time, or jumps past one."""
    found, reached = [], clock[0][1]
    for instant, wall in clock:
        due = False
        while reached < wall:
            reached += MINUTE
            due = due or matches(reached)
        if due:
            found.append(instant)
    return found


def showing(clock, matches):
    return [instant for instant, wall in clock[1:] if matches(wall)]


def is_step_from(anchor, unit, count, wall):
    """Whether `wall` is a whole number of steps from `anchor`. Both are wall-clock times."""
    if wall < anchor or wall.time() != anchor.time():
        return False
    if unit in ("days", "weeks"):
        return (wall - anchor).days % (count * (7 if unit == "weeks" else 1)) == 0
    months = (wall.year - anchor.year) * 12 + wall.month - anchor.month
    day = min(anchor.day, monthrange(wall.year, wall.month)[1])
    return wall.day == day and months % (count * (12 if unit == "years" else 1)) == 0


def is_working(spans, holidays, wall):
    """`spans` has (weekday, opening minute, length in minutes)."""
    for days_back in (0, 1):
        day = wall.date() - days_back * DAY
        minute = wall.hour * 60 + wall.minute + days_back * 24 * 60
        for weekday, opens, length in spans:
            if weekday == day.weekday() and opens <= minute < opens + length:
                if day in holidays:
                    continue
                return True
    return False
