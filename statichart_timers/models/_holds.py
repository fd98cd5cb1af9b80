"""Which due timers wait for a pause or a limit, and not for a worker. They are not late."""

from datetime import datetime, timedelta
from itertools import accumulate
from typing import Any, NamedTuple

from django.apps import apps
from django.db import connections
from django.db.models import Case, CharField, F, Func, OuterRef, Q, QuerySet, Subquery, When

from .._conf import Delivery, config
from .._core.states import IN_TRANSACTION, PENDING
from .._store import clock, store_for
from .._store.base import limit_of
from ._limits import Pause, Start
from ._long_functions import Lease
from ._states import State

PAUSED, HELD = "paused", "held"
# A backlog makes room and takes it again all the time. Room that is left this long is unused.
_TO_TAKE_ROOM = timedelta(seconds=3)
_TO_RENEW = timedelta(seconds=15)
_MOST_STARTS = 2000  # rows; a window has about a hundred


class Holds(NamedTuple):
    #: `PAUSED` or `HELD`, for each delivery that can begin no attempt now.
    reasons: dict[str, str]
    #: When a delivery was last unpaused, or its `RATE` last made room. Lag counts from then.
    free_since: dict[str, datetime]


def holds_in(database: str) -> Holds:
    found = Holds({}, {})
    for alias, unpaused_at in Pause.objects.using(database).values_list("pk", "unpaused_at"):
        if unpaused_at is None:
            found.reasons[alias] = PAUSED
        else:
            found.free_since[alias] = clock.to_utc(unpaused_at)
    if not config().limited:
        return found
    now = store_for(database).now()
    for alias, delivery in config().limited.items():
        if room_at := _rate_has_room_at(database, delivery):
            found.free_since[alias] = max(found.free_since.get(alias, room_at), room_at)
        if (room_at and now < room_at + _TO_TAKE_ROOM) or _has_no_slot(database, delivery, now):
            found.reasons.setdefault(alias, HELD)
    return found


class Hold(Func):
    """`PAUSED`, `HELD` or `""` for a pending timer: by its delivery, or by the timer it follows.

    Without `reasons`, it looks them up when the query runs. So a queryset stays lazy and fresh.
    """

    output_field = CharField()

    def __init__(self, reasons: dict[str, str] | None = None) -> None:
        self.reasons = reasons
        in_turn = _timers().filter(
            ~Q(state=State.SUSPENDED),  # spelt for the index of pending timers
            state__in=PENDING,
            scope=OuterRef("scope"),
            queue=OuterRef("queue"),
            runner=IN_TRANSACTION,
        )
        first = Subquery(in_turn.order_by("run_at", "pk").values("delivery")[:1])
        super().__init__(F("delivery"), Case(When(runner=IN_TRANSACTION, then=first)))

    def as_sql(self, compiler: Any, connection: Any, *args: Any, **kwargs: Any) -> Any:
        if not (reasons := self.reasons or holds_in(connection.alias).reasons):
            return "''", ()
        cases, params = [], list[object]()
        for delivery in self.get_source_expressions():
            sql, its_params = compiler.compile(delivery)
            cases.append(f"CASE {sql}{' WHEN %s THEN %s' * len(reasons)} END")
            params += [*its_params, *(part for pair in reasons.items() for part in pair)]
        return f"COALESCE({', '.join(cases)}, '')", tuple(params)


def _timers() -> QuerySet[Any]:
    timers: QuerySet[Any] = apps.get_model("statichart_timers.TimerJob")._base_manager.all()
    return timers


def _rate_has_room_at(database: str, delivery: Delivery) -> datetime | None:
    """When the latest full window ends. `None` if too few starts are known to fill one."""
    if delivery.rate is None or (limit := limit_of(delivery.alias)) is None:
        return None
    starts = Start.objects.using(database).filter(delivery=delivery.alias).order_by("-at")
    latest = list(starts[:_MOST_STARTS])
    for start, total in zip(latest, accumulate(each.attempts for each in latest), strict=True):
        if total >= delivery.rate.attempts:
            return clock.to_utc(start.at) + timedelta(seconds=limit.window)
    return None


def _has_no_slot(database: str, delivery: Delivery, now: datetime) -> bool:
    if delivery.concurrency is None:
        return False
    running = _still_running(database, delivery.alias, now).count()
    if running >= delivery.concurrency:
        return True
    # Between quick attempts, some slots are free at any instant.
    starts = Start.objects.using(database).filter(delivery=delivery.alias, attempts__gt=0)
    is_busy = running >= (delivery.concurrency - 1) // 2
    return is_busy and starts.filter(at__gt=now - _TO_TAKE_ROOM).exists()


def _still_running(database: str, alias: str, now: datetime) -> QuerySet[Any]:
    """Without the attempts of a dead cluster, whose slots must not excuse a backlog for ever.

    An atomic attempt that has a timeout may count, since it shows as lag itself once that passes.
    """
    running = _timers().using(database).filter(state=State.EXECUTING, delivery=alias)
    if connections[database].vendor == "sqlite":  # its leases are files
        is_renewed = ~Q(claim__in=store_for(database).expired_leases())
    else:
        is_renewed = Q(claim__in=Lease.objects.filter(renewed_at__gt=now - _TO_RENEW).values("pk"))
    is_atomic = Q(runner=IN_TRANSACTION)
    return running.filter(
        Q(attempted_at__gt=now - _TO_RENEW)
        | (is_atomic & Q(timeout__isnull=False))
        | (~is_atomic & is_renewed)
    )
