"""A calendar that counts working time."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from functools import lru_cache
from itertools import groupby
from zoneinfo import ZoneInfo

from django.utils.dates import WEEKDAYS_ABBR
from django.utils.translation import gettext, ngettext

from .._core.durations import Duration, parse_working_time
from .._core.errors import InvalidTimer
from .._core.limits import MAX_DELAY
from ._holidays import Holidays, parse_holidays
from ._time_zones import (
    checked_instant,
    checked_zone_name,
    clock_change_near,
    for_caller,
    offset_at,
    zone_named,
)
from ._week import DAY, Hours, Span, Week, merged, parse_week, span_as_text, week_as_text

_ONE_DAY = timedelta(days=1)

# From one instant up to, but not including, another.
Period = tuple[datetime, datetime]


@dataclass(frozen=True, init=False, repr=False)
class WorkingHours:
    """The hours of the week in which time counts, on the clock in `tz` (by default `TIME_ZONE`).

        WorkingHours({"mon-fri": "09:00-17:00", "sat": ["09:00-12:00"]}, holidays="FR")

    A key of `hours` is a day, a range such as `"fri-mon"`, or several with commas. Its value is a
    span or a list of spans. Spans add up, and time that two of them cover counts once. All day is
    `"00:00-24:00"`. A span across midnight, such as `"22:00-06:00"`, belongs to the day on which it
    starts: a holiday on that day removes all of it, and one on the next day removes none of it.

    Working time is the time that elapses while the clock is within a span. So that night shift has
    7 or 9 hours when daylight saving starts or ends.

    `holidays` is a code for the `holidays` package, such as `"FR"` or `"US-CA"`, or a list of
    dates, ISO dates and codes. A code needs `statichart-timers[holidays]`.
    """

    tz: str
    _week: Week
    _holidays: Holidays

    def __init__(
        self,
        hours: Hours,
        *,
        tz: str | ZoneInfo | None = None,
        holidays: str | Iterable[date | str] | None = None,
    ) -> None:
        # The class is frozen, so plain assignment would raise.
        vars(self).update(
            _week=parse_week(hours), tz=checked_zone_name(tz), _holidays=parse_holidays(holidays)
        )

    @property
    def hours(self) -> dict[str, list[str]]:
        """The spans of each working day, such as `{"mon": ["09:00-17:00"]}`."""
        return week_as_text(self._week)

    @property
    def holidays(self) -> list[str]:
        """The codes, and then the dates in ISO form."""
        return self._holidays.as_text()

    def add(self, start: datetime, duration: Duration) -> datetime:
        """The moment at which `duration` of working time has passed since `start`.

        A negative duration, such as `"-2h"`, goes back. The answer is the nearest such moment, so
        a full day from 09:00 ends at 17:00, not on the next morning. It is in UTC or, with `USE_TZ`
        off, naive in `TIME_ZONE`. One that is over 100 years from `start` is refused.
        """
        origin = checked_instant("start", start)
        wanted = parse_working_time(duration, field="duration", signed=True)
        if not wanted:
            return for_caller(origin)
        backwards = wanted < timedelta(0)
        left = abs(wanted)
        limit = origin - MAX_DELAY if backwards else origin + MAX_DELAY
        for opens, closes in self._periods(origin, limit):
            if left <= closes - opens:
                return for_caller(closes - left if backwards else opens + left)
            left -= closes - opens
        raise InvalidTimer(
            f"duration cannot be {wanted / timedelta(hours=1):,.10g} hours: "
            f"the calendar has less working time than that within 100 years of {start}."
        )

    def between(self, start: datetime, end: datetime) -> timedelta:
        """The working time from `start` to `end`, which is negative if `end` is the earlier.

        The two must be within 100 years of each other.
        """
        origin, limit = checked_instant("start", start), checked_instant("end", end)
        if abs(limit - origin) > MAX_DELAY:
            raise InvalidTimer(f"end must be within 100 years of start, {start}, not {end}.")
        total = sum((closes - opens for opens, closes in self._periods(origin, limit)), timedelta())
        return -total if limit < origin else total

    def _periods(self, origin: datetime, limit: datetime) -> Iterator[Period]:
        """The working periods between two instants, nearest to `origin` first."""
        zone = zone_named(self.tz)
        direction = -1 if limit < origin else 1
        earliest, latest = sorted((origin, limit))
        # The date in `tz` is at most one day from the date in UTC.
        days = range(earliest.toordinal() - 1, latest.toordinal() + 2)
        for day in map(date.fromordinal, days[::direction]):
            for opens, closes in self._periods_on(day, zone)[::direction]:
                opens, closes = max(opens, earliest), min(closes, latest)
                if opens < closes:
                    yield opens, closes

    def _periods_on(self, day: date, zone: ZoneInfo) -> list[Period]:
        """The working periods from one midnight to the next, in order."""
        spans = _within_day(self._spans_from(day - _ONE_DAY), self._spans_from(day))
        if not spans:
            return []
        midnight = datetime.combine(day, time())

        def periods(offset: timedelta) -> list[Period]:
            zero = (midnight - offset).replace(tzinfo=UTC)
            return [(zero + start, zero + end) for start, end in spans]

        before = offset_at(midnight, zone, fold=0)
        after = offset_at(midnight + _ONE_DAY, zone, fold=1)
        if before == after:
            return periods(before)
        # Each offset holds on its own side of the change. The caller drops what ends up empty.
        change = clock_change_near(midnight, zone)
        return [
            *((opens, min(closes, change)) for opens, closes in periods(before)),
            *((max(opens, change), closes) for opens, closes in periods(after)),
        ]

    def _spans_from(self, day: date) -> tuple[Span, ...]:
        spans = self._week[day.weekday()]
        return () if spans and day in self._holidays else spans

    def __str__(self) -> str:
        runs = []
        for spans, group in groupby(range(7), key=self._week.__getitem__):
            first, *rest = (WEEKDAYS_ABBR[day] for day in group)
            if spans:
                days = f"{first}-{rest[-1]}" if rest else first
                runs.append(f"{days} {' & '.join(map(span_as_text, spans))}")
        days_off = sorted(self._holidays.codes)
        if count := len(self._holidays.dates):
            days_off.append(ngettext("%(count)d date", "%(count)d dates", count) % {"count": count})
        parts = [*runs, self.tz]
        if days_off:
            parts.append(gettext("except holidays (%(which)s)") % {"which": ", ".join(days_off)})
        return ", ".join(parts)

    def __repr__(self) -> str:
        holidays = f", holidays={self.holidays!r}" if self.holidays else ""
        return f"{type(self).__name__}({self.hours!r}, tz={self.tz!r}{holidays})"


@lru_cache(maxsize=256)
def _within_day(
    yesterday: tuple[Span, ...], today: tuple[Span, ...]
) -> tuple[tuple[timedelta, timedelta], ...]:
    """What the spans of both days cover of today, as times since midnight."""
    overnight = [(0, end - DAY) for _, end in yesterday if end > DAY]
    spans = merged(overnight + [(start, min(end, DAY)) for start, end in today])
    return tuple((timedelta(minutes=start), timedelta(minutes=end)) for start, end in spans)
