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
from .._store.base import Arming, NewTimer, Once
from . import _inheritance
from ._arguments import timer_to_arm
from ._handlers import timeout_of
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
    now = store_for(timers.db).now()
    expression = at if is_expression(at) else None
    timing = Timing(after, at if expression is None else now, every, calendar)
    shared = timing.first(now) if expression is None else None

    def arming(target: Target) -> Arming:
        try:
            return Arming(target.scope, *(shared or timing.starting_at(target.at).first(now)))
        except InvalidTimer as error:
            raise InvalidTimer(f"{error} (For {target.scope!r}.)") from None

    count = 0
    with transaction.atomic(timers.db):
        for chunk in in_chunks(targets, timers.db, expression):
            alike = defaultdict(list)
            # A target that is given twice is armed once.
            for target in {target.scope: target for target in chunk}.values():
                own_timeout = timeout_of(target.scope, template.event)
                alike[delivery or target.delivery, own_timeout].append(arming(target))
            for (alias, timeout), armings in alike.items():
                settings = config().delivery(alias)
                timer = template._replace(
                    delivery=alias, queue=settings.queue, timeout=timeout or settings.timeout
                )
                count += _arm(timers, timer, armings, timing.once if once else None, once)
    return count


def cancel_many(timers: models.Manager[Any], targets: Iterable[Any], send_id: str) -> int:
    count = 0
    with transaction.atomic(timers.db):
        for chunk in in_chunks(targets, timers.db):
            scopes = _inheritance.with_other_scopes(target.scope for target in chunk)
            cancelled = store_for(timers.db).cancel(scopes, send_id)
            send_cancelled(timers, cancelled)
            count += len(cancelled)
    return count


def new_arming(
    scope: str, timing: Timing, now: datetime, data: object, caller_context: object
) -> Arming:
    """One timer for `arm_each`, with a time and a payload of its own."""
    payload = envelope.pack(data, caller_context, config().codec)
    return Arming(checked_name("scope", scope), *timing.first(now), payload)


def arm_each(
    timers: models.Manager[Any], event: str, delivery: str, armings: list[Arming], *, once: bool
) -> int:
    """Arm `event` in each of these scopes, and return how many were armed. Each leaves a mark.

    With `once`, a series that has ended is not started again.
    """
    timer = timer_to_arm("-", event, delivery=delivery)
    return _arm(timers, timer, armings, "ever" if once else None, leaves_mark=True)


def _arm(
    timers: models.Manager[Any],
    timer: NewTimer,
    armings: list[Arming],
    once: Once | None,
    leaves_mark: bool,
) -> int:
    armed = _inheritance.arm(timers, timer, armings, once, leaves_mark)
    send_cancelled(timers, armed.cancelled_ids)
    send_for_ids(signals.timer_scheduled, timers, armed.ids)
    return len(armed.ids)
