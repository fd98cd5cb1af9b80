"""When an armed timer is first due: from `after`, `at`, `every` and `calendar`."""

from datetime import UTC, datetime, timedelta
from reprlib import repr as brief
from typing import Any

from django.conf import settings

from .._core.durations import Duration, parse_duration, parse_working_time
from .._core.errors import InvalidTimer
from .._core.limits import MAX_DELAY
from .._store import clock
from .._store.base import Once
from ..schedules import Cron, Every, WorkingHours
from ..schedules._series import Series, next_occurrence
from ..schedules._stored import Rule, anchored
from ._extras import Extras

_EARLIEST = datetime(1, 1, 3, tzinfo=UTC)  # the first instant that every time zone can show


class Timing:
    """Those four arguments, checked. Exactly one of `after` and `at` is set, or else `rule`."""

    def __init__(
        self,
        after: Duration | None = None,
        at: datetime | None = None,
        every: Rule | Duration | None = None,
        calendar: WorkingHours | None = None,
    ) -> None:
        given = (after is not None) + (at is not None)
        if given == 2 or (given == 0 and every is None):
            raise InvalidTimer("after or at must be given, and not both. A series needs neither.")
        if not isinstance(calendar, WorkingHours | None):
            raise InvalidTimer(f"calendar must be a WorkingHours, not {brief(calendar)}.")
        parse = parse_working_time if calendar else parse_duration
        self.after = None if after is None else parse(after, field="after")
        self.at = None if at is None else checked_at(at)
        self.rule = None if every is None else _checked_rule(every, calendar)
        self.calendar = calendar

    @property
    def is_plain(self) -> bool:
        """Whether the database can work out the due time by itself."""
        return self.rule is None and self.calendar is None

    @property
    def once(self) -> Once:
        """What `once=True` means for such a timer."""
        return "ever" if self.rule is None else "series"

    def starting_at(self, at: object) -> "Timing":
        """The same, with another `at`."""
        timing = Timing.__new__(Timing)
        vars(timing).update(vars(self), at=checked_at(at))
        return timing

    def first(self, now: datetime) -> tuple[datetime, dict[str, Any] | None]:
        """When the first timer is due, in UTC, and its `extras`."""
        extras = Extras().with_calendar(self.calendar)
        given = self.at if self.after is None else later(now, self.after, self.calendar)
        if self.rule is None:
            return given or now, extras.stored
        rule = anchored(self.rule, given or now)
        if rule.until and rule.until < now:
            raise InvalidTimer(f"until is in the past: {rule.until}.")
        due_at = given or next_occurrence(rule, self.calendar, now)
        if due_at is None or (rule.until and due_at > rule.until):
            raise InvalidTimer(f"until is before the first occurrence: {rule.until}.")
        if due_at - now > MAX_DELAY:
            raise InvalidTimer(f"every must first be due within 100 years, not at {due_at}.")
        series = Series(rule, self.calendar, due_at)
        second = series.following(due_at)  # this also refuses more time than a calendar has
        if second and second.occurrence < now:
            raise InvalidTimer(
                f"at is so old that the second occurrence, {second.occurrence}, has passed too. "
                "To count from an old date and start after now, leave at out, and give that date "
                "as the anchor: Every(months=1, anchor=...)."
            )
        return due_at, extras.with_series(series).stored


def later(moment: datetime, duration: timedelta, calendar: WorkingHours | None) -> datetime:
    """`moment` plus elapsed time or, under a calendar, working time. The answer is in UTC."""
    moment = clock.to_utc(moment)
    return clock.to_utc(calendar.add(moment, duration)) if calendar else moment + duration


def between(start: datetime, end: datetime, calendar: WorkingHours | None) -> timedelta:
    start, end = clock.to_utc(start), clock.to_utc(end)
    return calendar.between(start, end) if calendar else end - start


def checked_at(at: object) -> datetime:
    """The instant in UTC."""
    if not isinstance(at, datetime):
        raise InvalidTimer(f"at must be a datetime, not {type(at).__name__}.")
    if settings.USE_TZ and at.utcoffset() is None:
        raise InvalidTimer(f"at must be aware while USE_TZ is on, and {at} has no time zone.")
    try:
        moment = clock.to_utc(at)
        in_range = _EARLIEST <= moment <= datetime.now(UTC) + MAX_DELAY
    except OverflowError:
        in_range = False
    if not in_range:
        raise InvalidTimer(f"at must be after the year 1 and within 100 years from now, not {at}.")
    return moment


def _checked_rule(every: Rule | Duration, calendar: WorkingHours | None) -> Rule:
    if not isinstance(every, Every | Cron):
        try:
            parse_duration(every, field="every")
        except InvalidTimer as error:
            raise InvalidTimer(
                f"{error} Or give a rule, such as Every(months=1) or Cron('@daily')."
            ) from None
        every = Every(every)
    if calendar:
        if isinstance(every, Cron) or every._as_written is None:
            raise InvalidTimer(
                f"calendar cannot be given with {every!r}, which follows the wall clock. Under a "
                "calendar a series repeats after some working time, such as every='4h'."
            )
        parse_working_time(every._as_written, field="every")
    return every
