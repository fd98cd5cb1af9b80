"""Time zones, and the way between wall-clock times and instants.

Python adds, subtracts and compares the datetimes of one zone by the wall clock. So in this package
an instant is always in UTC, and a wall-clock time (`wall`) is always naive.
"""

from bisect import bisect_left
from datetime import UTC, datetime, timedelta
from functools import cache, lru_cache
from reprlib import repr as brief
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from django.conf import settings
from django.utils import timezone

from .._core.errors import InvalidTimer
from .._core.limits import checked_name

# These leave room to look 100 years either way without passing what a datetime can hold.
FIRST_YEAR, LAST_YEAR = 1000, 9000


def checked_zone_name(tz: object) -> str:
    """The name of `tz`, or of `TIME_ZONE` if it is `None`."""
    if tz is None:
        tz = settings.TIME_ZONE
    elif tz is UTC:
        tz = "UTC"
    elif isinstance(tz, ZoneInfo) and tz.key:
        tz = tz.key
    if not isinstance(tz, str):
        raise InvalidTimer(
            f"tz must be a name such as 'Europe/Paris', or a ZoneInfo with a name, not {brief(tz)}."
        )
    return zone_named(checked_name("tz", tz).strip()).key


@lru_cache(maxsize=1024)  # ZoneInfo keeps only 8 zones, and reads the others from disk again
def zone_named(name: str) -> ZoneInfo:
    if name.lower() == "localtime":
        raise InvalidTimer("tz cannot be 'localtime': it is another zone on each machine.")
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        if spelling := _names_by_lower_case().get(name.lower().replace(" ", "_")):
            return ZoneInfo(spelling)
    raise InvalidTimer(
        f"tz cannot be {brief(name)}: no such time zone is known; name one like 'Europe/Paris'."
    )


@cache
def _names_by_lower_case() -> dict[str, str]:
    return {name.lower(): name for name in available_timezones()}


def checked_instant(field: str, value: object) -> datetime:
    """A caller's datetime, in UTC. With `USE_TZ` off, a naive one is in `TIME_ZONE`."""
    if not isinstance(value, datetime):
        raise InvalidTimer(f"{field} must be a datetime, not {type(value).__name__}.")
    check_year(field, value.year)
    if value.utcoffset() is None:
        if settings.USE_TZ:
            raise InvalidTimer(
                f"{field} must be aware while USE_TZ is on, and {value} has no time zone."
            )
        value = value.replace(tzinfo=timezone.get_default_timezone())
    return value.astimezone(UTC)


def check_year(field: str, year: int) -> None:
    if not FIRST_YEAR <= year <= LAST_YEAR:
        raise InvalidTimer(
            f"{field} must be in the years {FIRST_YEAR} to {LAST_YEAR}, not in {year}."
        )


def for_caller(instant: datetime) -> datetime:
    """An instant in the form that `USE_TZ` asks for."""
    return instant if settings.USE_TZ else wall_time(instant, timezone.get_default_timezone())


def wall_time(instant: datetime, zone: ZoneInfo) -> datetime:
    return instant.astimezone(zone).replace(tzinfo=None)


def offset_at(wall: datetime, zone: ZoneInfo, *, fold: int) -> timedelta:
    """If `wall` is skipped or repeated, `fold` picks the offset before (0) or after (1) that."""
    return zone.utcoffset(wall.replace(fold=fold)) or timedelta(0)


def instants_showing(wall: datetime, zone: ZoneInfo) -> list[datetime]:
    """When the clock shows `wall`: once, never if it is skipped, or twice if it is repeated."""
    before, after = offset_at(wall, zone, fold=0), offset_at(wall, zone, fold=1)
    if before < after:
        return []
    return sorted({(wall - offset).replace(tzinfo=UTC) for offset in (before, after)})


def first_instant(wall: datetime, zone: ZoneInfo) -> datetime:
    """When the clock first shows `wall`, or jumps past it."""
    instants = instants_showing(wall, zone)
    return instants[0] if instants else clock_change_near(wall, zone)


def clock_change_near(wall: datetime, zone: ZoneInfo) -> datetime:
    """The instant at which the offset changes. The caller knows that it does, within a day."""
    # ZoneInfo does not list its changes, so search the seconds of two days on each side.
    start = wall.replace(microsecond=0, tzinfo=UTC) - timedelta(days=2)
    before = start.astimezone(zone).utcoffset()

    def has_changed(seconds: int) -> bool:
        return (start + timedelta(seconds=seconds)).astimezone(zone).utcoffset() != before

    return start + timedelta(seconds=bisect_left(range(4 * 86_400), True, key=has_changed))
