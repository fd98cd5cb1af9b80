"""Turning a caller's arguments into what the store takes, or into `InvalidTimer`."""

from collections.abc import Iterable
from datetime import UTC, datetime

from django.conf import settings

from .._conf import Delivery, config
from .._core.durations import Duration, parse_duration, whole_milliseconds
from .._core.effects import SendDelayed
from .._core.errors import InvalidTimer
from .._core.limits import MAX_CALLER_ORDINAL, MAX_DELAY, checked_name
from .._payload import envelope
from .._store import clock
from .._store.base import NewTimer

_EARLIEST = datetime(1, 1, 3, tzinfo=UTC)  # the first instant that every time zone can show


def new_timer(scope: str, effect: SendDelayed, delivery: Delivery) -> NewTimer:
    if not isinstance(effect, SendDelayed):
        raise InvalidTimer(f"effect must be a SendDelayed, not {type(effect).__name__}.")
    if effect.ordinal > MAX_CALLER_ORDINAL:
        raise InvalidTimer(f"ordinal must be from 1 to 2**53, not {effect.ordinal}.")
    return NewTimer(
        checked_name("scope", scope),
        effect.ordinal,
        effect.send_id,
        effect.event,
        delivery.queue,
        delivery.alias,
        delivery.timeout,
        effect.delay_ms,
        effect.id_from_author,
        envelope.pack(effect.data, effect.caller_context, config().codec),
    )


def deadline(after: Duration | None, at: datetime | None) -> tuple[int, datetime | None]:
    """The delay in milliseconds, or else the instant in UTC."""
    if after is not None and at is None:
        return whole_milliseconds(parse_duration(after, field="after")), None
    if after is not None or at is None:
        raise InvalidTimer("after or at must be given, and not both.")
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
    return 0, moment


def distinct_scopes(scopes: Iterable[str]) -> list[str]:
    if isinstance(scopes, str | bytes) or not isinstance(scopes, Iterable):
        raise InvalidTimer(f"scopes must be a list of scopes. For one, write [{scopes!r}].")
    return list(dict.fromkeys(checked_name("scope", scope) for scope in scopes))
