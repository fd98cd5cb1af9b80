"""A rule that repeats at a fixed interval, or in steps on the calendar."""

from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from zoneinfo import ZoneInfo

from dateutil.relativedelta import relativedelta
from django.utils.dates import MONTHS, WEEKDAYS
from django.utils.translation import gettext, ngettext

from .._core.durations import Duration, parse_duration
from .._core.errors import InvalidTimer
from .._core.limits import MAX_DELAY, checked_int
from ._rule import BaseRule
from ._time_zones import first_instant, wall_time

# A series that is due faster than a worker can deliver it would never let that worker rest.
MIN_INTERVAL = timedelta(milliseconds=100)

_AVERAGE_YEAR = timedelta(days=365.2425)
_AVERAGE_LENGTH = {
    "days": timedelta(days=1),
    "weeks": timedelta(weeks=1),
    "months": _AVERAGE_YEAR / 12,
    "years": _AVERAGE_YEAR,
}


@dataclass(frozen=True, init=False, repr=False)
class Every(BaseRule):
    """Repeat after an `interval` of elapsed time, or in wall-clock steps.

        Every("15m")
        Every(months=1, anchor=plan.started_at, tz="Europe/Paris", times=12)

    `interval` is from 100 ms to 100 years, and daylight saving does not change it. In its place,
    one of `days`, `weeks`, `months` and `years` keeps the anchor's time of day in `tz` (by default
    `TIME_ZONE`). Steps are counted from the anchor: 31 January gives 28 February, then 31 March.
    A time that daylight saving skips fires when the clock jumps past it. One that it repeats fires
    the first time.

    `anchor` is an occurrence, and none lies before it. Without one, a series counts from when it is
    armed, and `next_after(moment)` from `moment`. The series ends after `until` (inclusive), or
    after `times` occurrences. As a date, `anchor` is the start of that day in `tz`, and `until` is
    its end. Both attributes are in UTC. After an outage every missed occurrence fires or, with
    `catch_up=False`, one does.
    """

    interval: timedelta | None
    days: int | None
    weeks: int | None
    months: int | None
    years: int | None
    anchor: datetime | None
    #: A calendar refuses "2d" and takes "48h", so it needs the interval as it was written.
    _as_written: Duration | None = field(compare=False)

    def __init__(
        self,
        interval: Duration | None = None,
        *,
        days: int | None = None,
        weeks: int | None = None,
        months: int | None = None,
        years: int | None = None,
        anchor: datetime | date | None = None,
        tz: str | ZoneInfo | None = None,
        until: datetime | date | None = None,
        times: int | None = None,
        catch_up: bool = True,
    ) -> None:
        steps = {"days": days, "weeks": weeks, "months": months, "years": years}
        _check_one_is_given({"interval": interval, **steps})
        super().__init__(tz, until, times, catch_up)
        vars(self).update(
            {unit: _checked_step(unit, count) for unit, count in steps.items()},
            interval=_checked_interval(interval),
            _as_written=interval,
            anchor=self._checked_bound("anchor", anchor, end_of_day=False),
        )
        if self.anchor and self.until and self.until < self.anchor:
            raise InvalidTimer(f"until cannot be {until}: that is before the anchor, {anchor}.")

    def _next_instant(self, after: datetime) -> datetime:
        anchor = self.anchor or after
        if after < anchor:
            return anchor
        if self.interval:
            return anchor + ((after - anchor) // self.interval + 1) * self.interval
        unit, count = self._step
        step = relativedelta(
            days=self.days or 0,
            weeks=self.weeks or 0,
            months=self.months or 0,
            years=self.years or 0,
        )
        start = wall_time(anchor, self._zone)
        # The average length can be out by a step, so begin one step early.
        number = max(1, (after - anchor) // (count * _AVERAGE_LENGTH[unit]) - 1)
        # relativedelta clips to the end of a month, so always count from the anchor.
        while (found := first_instant(start + step * number, self._zone)) <= after:
            number += 1
        return found

    @property
    def _step(self) -> tuple[str, int]:
        return next((unit, count) for unit in _AVERAGE_LENGTH if (count := getattr(self, unit)))

    @property
    def _follows_wall_clock(self) -> bool:
        return self.interval is None

    def _in_words(self) -> str:
        if self.interval:
            return _interval_in_words(self.interval)
        unit, count = self._step
        every = _every(unit, count)
        if self.anchor is None:
            return every
        start = wall_time(self.anchor, self._zone)
        return {
            "days": gettext("%(every)s at %(time)s"),
            "weeks": gettext("%(every)s on %(weekday)s at %(time)s"),
            "months": gettext("%(every)s on day %(day)d at %(time)s"),
            "years": gettext("%(every)s on %(day)d %(month)s at %(time)s"),
        }[unit] % {
            "every": every,
            "time": start.time().isoformat("seconds" if start.second else "minutes"),
            "weekday": WEEKDAYS[start.weekday()],
            "day": start.day,
            "month": MONTHS[start.month],
        }


def _check_one_is_given(arguments: dict[str, object]) -> None:
    given = [name for name, value in arguments.items() if value is not None]
    if not given:
        raise InvalidTimer("interval is missing: write Every('15m'), or Every(months=1).")
    if len(given) > 1:
        raise InvalidTimer(
            f"{given[0]} cannot be given with {given[1]}: a rule takes an interval, or one of "
            "days, weeks, months and years. Its anchor sets the day and the time."
        )


def _checked_step(unit: str, count: int | None) -> int | None:
    if count is None:
        return None
    most = MAX_DELAY // _AVERAGE_LENGTH[unit]
    return checked_int(unit, count, 1, most, f"from 1 to {most:,}")


def _checked_interval(value: Duration | None) -> timedelta | None:
    if value is None:
        return None
    try:
        interval = parse_duration(value, field="interval")
    except InvalidTimer as error:
        raise InvalidTimer(f"{error} For steps on the calendar, write Every(months=1).") from None
    if interval < MIN_INTERVAL:
        raise InvalidTimer(
            f"interval must be at least {MIN_INTERVAL // timedelta(milliseconds=1)} ms, "
            f"not {interval}."
        )
    return interval


def _interval_in_words(interval: timedelta) -> str:
    # Never days, which would suggest the same time of day or, under a calendar, working days.
    for unit in ("hours", "minutes", "seconds"):
        count, rest = divmod(interval, timedelta(**{unit: 1}))
        if not rest:
            return _every(unit, count)
    return gettext("every %(fraction)s seconds") % {"fraction": interval.total_seconds()}


def _every(unit: str, count: int) -> str:
    return {
        "seconds": ngettext("every second", "every %(count)d seconds", count),
        "minutes": ngettext("every minute", "every %(count)d minutes", count),
        "hours": ngettext("every hour", "every %(count)d hours", count),
        "days": ngettext("every day", "every %(count)d days", count),
        "weeks": ngettext("every week", "every %(count)d weeks", count),
        "months": ngettext("every month", "every %(count)d months", count),
        "years": ngettext("every year", "every %(count)d years", count),
    }[unit] % {"count": count}
