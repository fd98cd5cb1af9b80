"""`arm_many` and `cancel_many`: one transaction, and a few statements for each chunk."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime
from typing import Any

from django.db import models, transaction

from .. import signals
from .._conf import config
from .._core.errors import InvalidTimer
from .._core.limits import checked_name
from .._payload import envelope
from .._store import store_for
from .._store.base import Arming, NewTimer
from ._arguments import timer_to_arm
from ._extras import Extras
from ._signals import send_cancelled, send_for_ids
from ._targets import Target, in_chunks, is_expression
from ._timing import Timing


def arm_many(
    timers: models.Manager[Any],
    targets: Iterable[Any],
    template: NewTimer,
    when: tuple[Any, Any, Any, Any],
    delivery: str | None,
    once: bool,
) -> int:
    """`when` is `after`, `at`, `every` and `calendar`. `template` has all else but the scope."""
    after, at, every, calendar = when
    store = store_for(timers.db)
    now = store.now()
    expression = at if is_expression(at) else None
    timing = Timing(after, at if expression is None else now, every, calendar)
    shared = _first(timing, now) if expression is None else None
    if not timing.is_plain:
        template = template._replace(payload=envelope.as_version_2(template.payload))

    def arming(target: Target) -> Arming:
        try:
            return Arming(target.scope, *(shared or _first(timing.starting_at(target.at), now)))
        except InvalidTimer as error:
            raise InvalidTimer(f"{error} (For {target.scope!r}.)") from None

    count = 0
    with transaction.atomic(timers.db):
        for chunk in in_chunks(targets, timers.db, expression):
            by_alias = defaultdict(list)
            # A target that is given twice is armed once.
            for target in {target.scope: target for target in chunk}.values():
                by_alias[delivery or target.delivery].append(arming(target))
            for alias, armings in by_alias.items():
                settings = config().delivery(alias)
                timer = template._replace(
                    delivery=alias, queue=settings.queue, timeout=settings.timeout
                )
                armed, cancelled = store.arm_many(timer, armings, once)
                send_cancelled(timers, cancelled)
                send_for_ids(signals.timer_scheduled, timers, armed)
                count += len(armed)
    return count


def cancel_many(timers: models.Manager[Any], targets: Iterable[Any], send_id: str) -> int:
    count = 0
    with transaction.atomic(timers.db):
        for chunk in in_chunks(targets, timers.db):
            scopes = list({target.scope: None for target in chunk})
            cancelled = store_for(timers.db).cancel_many(scopes, send_id)
            send_cancelled(timers, cancelled)
            count += len(cancelled)
    return count


def new_arming(
    scope: str, timing: Timing, now: datetime, data: object, caller_context: object
) -> Arming:
    """One timer for `arm_each`, with a time and a payload of its own."""
    payload = envelope.pack(data, caller_context, config().codec)
    if not timing.is_plain:
        payload = envelope.as_version_2(payload)
    return Arming(checked_name("scope", scope), *_first(timing, now), payload)


def arm_each(
    timers: models.Manager[Any], event: str, delivery: str, armings: list[Arming], *, once: bool
) -> int:
    """Arm `event` in each of these scopes, and return how many were armed."""
    template = timer_to_arm("-", event, None, None, None, delivery)
    with transaction.atomic(timers.db, savepoint=False):
        armed, cancelled = store_for(timers.db).arm_many(template, armings, once)
        send_cancelled(timers, cancelled)
        send_for_ids(signals.timer_scheduled, timers, armed)
    return len(armed)


def _first(timing: Timing, now: datetime) -> tuple[datetime, dict[str, Any] | None]:
    due_at, series = timing.first(now)
    if timing.is_plain:
        return due_at, None
    return due_at, Extras().with_calendar(timing.calendar).with_series(series).stored
