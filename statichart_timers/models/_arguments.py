"""Turning a caller's arguments into what the store takes, or into `InvalidTimer`."""

from collections.abc import Iterable

from .._conf import Delivery, config
from .._core.effects import SendDelayed
from .._core.errors import InvalidTimer
from .._core.limits import MAX_CALLER_ORDINAL, checked_name
from .._core.states import IN_TRANSACTION
from .._payload import envelope
from .._store.base import NewTimer
from ._handlers import timeout_of


def new_timer(
    scope: str, effect: SendDelayed, delivery: Delivery, kind: str = "handler"
) -> NewTimer:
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
        (kind == "handler" and timeout_of(scope, effect.event)) or delivery.timeout,
        effect.delay_ms,
        effect.id_from_author,
        kind,
        IN_TRANSACTION,
        envelope.pack(effect.data, effect.caller_context, config().codec),
    )


def timer_to_arm(
    scope: str,
    event: str,
    send_id: str | None = None,
    data: object = None,
    caller_context: object = None,
    delivery: str = "default",
    kind: str = "handler",
) -> NewTimer:
    """Its delay is filled in later, and the store mints its ordinal."""
    effect = SendDelayed(
        event=event,
        delay_ms=0,
        send_id=event if send_id is None else send_id,
        ordinal=1,
        data=data,
        caller_context=caller_context,
    )
    return new_timer(scope, effect, config().delivery(delivery), kind)


def distinct_scopes(scopes: Iterable[str]) -> list[str]:
    if isinstance(scopes, str | bytes) or not isinstance(scopes, Iterable):
        raise InvalidTimer(f"scopes must be a list of scopes. For one, write [{scopes!r}].")
    return list(dict.fromkeys(checked_name("scope", scope) for scope in scopes))
