"""What `Every` and `Cron` share: the zone, the end of the series, and catching up."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, fields
from datetime import date, datetime, time, timedelta
from reprlib import repr as brief
from zoneinfo import ZoneInfo

from django.utils.translation import gettext, ngettext

from .._core.errors import InvalidTimer
from .._core.limits import checked_int
from ._time_zones import (
    LAST_YEAR,
    check_year,
    checked_instant,
    checked_zone_name,
    first_instant,
    for_caller,
    wall_time,
    zone_named,
)

MAX_TIMES = 10**9


@dataclass(frozen=True, init=False, repr=False)
class BaseRule(ABC):
    tz: str
    until: datetime | None
    times: int | None
    catch_up: bool

    def __init__(
        self, tz: str | ZoneInfo | None, until: date | None, times: int | None, catch_up: bool
    ) -> None:
        if times is not None:
            times = checked_int("times", times, 1, MAX_TIMES, f"from 1 to {MAX_TIMES:,}")
        if not isinstance(catch_up, bool):
            raise InvalidTimer(f"catch_up must be True or False, not {brief(catch_up)}.")
        # The class is frozen, so plain assignment would raise.
        vars(self).update(tz=checked_zone_name(tz), times=times, catch_up=catch_up)
        vars(self).update(until=self._checked_bound("until", until, end_of_day=True))

    def next_after(self, moment: datetime) -> datetime | None:
        """The first occurrence that is later than `moment`, or `None` if it is past `until`.

        It is in UTC or, with `USE_TZ` off, naive in `TIME_ZONE`. `times` plays no part here: it
        is counted from the first occurrence that is armed.
        """
        found = self._next_instant(checked_instant("moment", moment))
        if found is None or found.year > LAST_YEAR or (self.until and found > self.until):
            return None
        return for_caller(found)

    @abstractmethod
    def _next_instant(self, after: datetime) -> datetime | None:
        """The first occurrence that is later than `after`, whatever `until` is. Both are in UTC."""

    @abstractmethod
    def _in_words(self) -> str:
        """When the rule fires, without its zone or its end."""

    @property
    def _zone(self) -> ZoneInfo:
        return zone_named(self.tz)

    @property
    def _follows_wall_clock(self) -> bool:
        return True

    def _checked_bound(self, field: str, value: object, *, end_of_day: bool) -> datetime | None:
        """`until` or `anchor` in UTC. A date is the end or the start of that day in `tz`."""
        if value is None:
            return None
        if not isinstance(value, date):
            raise InvalidTimer(f"{field} must be a datetime or a date, not {type(value).__name__}.")
        if not isinstance(value, datetime):
            check_year(field, value.year)
            midnight = datetime.combine(value, time())
            if end_of_day:
                value = first_instant(midnight + timedelta(days=1), self._zone) - time.resolution
            else:
                value = first_instant(midnight, self._zone)
        instant = checked_instant(field, value)
        check_year(field, instant.year)  # it is stored in UTC, and has to load again
        return instant

    def __str__(self) -> str:
        parts = [self._in_words()]
        if self._follows_wall_clock or self.until:
            parts.append(self.tz)
        if self.until:
            until = wall_time(self.until, self._zone).isoformat(" ", "minutes")
            parts.append(gettext("until %(moment)s") % {"moment": until})
        if self.times:
            times = ngettext("%(count)d time", "%(count)d times", self.times)
            parts.append(times % {"count": self.times})
        if not self.catch_up:
            parts.append(gettext("without catching up"))
        return ", ".join(parts)

    def __repr__(self) -> str:
        shared = [field.name for field in fields(BaseRule)]
        own = [field.name for field in fields(self) if field.compare and field.name not in shared]
        arguments = [
            f"{name}={value!r}"
            for name in own + shared
            if (value := getattr(self, name)) is not None and value is not True  # the defaults
        ]
        return f"{type(self).__name__}({', '.join(arguments)})"
