"""Instants on their way to and from the database, and the switch that `TimerClock` throws."""

from datetime import UTC, datetime

from django.conf import settings
from django.utils import timezone

#: While this is set, it stands in for every database's clock.
virtual_now: datetime | None = None


def to_utc(moment: datetime) -> datetime:
    """A naive datetime is in `TIME_ZONE`, as everywhere in Django."""
    if moment.tzinfo is None:
        moment = moment.replace(tzinfo=timezone.get_default_timezone())
    return moment.astimezone(UTC)


def for_host(moment: datetime) -> datetime:
    """An aware instant in the form that `USE_TZ` asks for."""
    if settings.USE_TZ:
        return moment
    return moment.astimezone(timezone.get_default_timezone()).replace(tzinfo=None)
