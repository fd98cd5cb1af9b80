"""Timers on a model: one row is one scope."""

from collections.abc import Iterator
from typing import Any, ClassVar, cast

from django.db import models, router

from .._core.effects import Event
from .._core.errors import InvalidTimer
from .._core.limits import checked_name
from .._core.retry import Failure, Retry
from ._handlers import (
    Handler,
    batch_events_of,
    call_batch_handler,
    call_handler,
    failure_handlers_of,
    handlers_of,
    retries_of,
)
from ._row_timers import HostTimers
from ._scopes import manager_for, scope_maker, scope_of
from ._targets import CHUNK, Target


class TimerHost:
    """A mixin that gives each row of a model timers of its own. It adds no field.

    class Order(TimerHost, models.Model):
        @timer_handler("expire")
        def expire(self, event): ...

    order.timers.arm("expire", after="30m")
    """

    #: The entry of `DELIVERIES` that this model's timers get, unless `arm` names another.
    timer_delivery: ClassVar[str] = "default"
    #: `"fire"` or `"discard"`, for the timers of a row that the default manager hides.
    timer_hidden_rows: ClassVar[str | None] = None

    # A mixin in `contrib` adds to the operator's tools by naming a class in each of these.
    # They are dotted paths, so that a worker never imports the admin.
    _timer_check: ClassVar[str] = ""  # a `HostCheck`, for `timers_check`
    _timer_backfill: ClassVar[str] = ""  # what `timers_backfill` runs
    _timer_pages: ClassVar[str] = ""  # a `HostPages`, for the admin
    _timer_kinds_below: ClassVar[tuple[str, ...]] = ()  # its timers with scopes of their own

    @property
    def timer_scope(self) -> str:
        """The name that this row's timers are stored under, such as `"shop.order:42"`."""
        row = cast(models.Model, self)
        model = row._meta.concrete_model or type(row)
        if not issubclass(model, TimerHost):
            raise InvalidTimer(
                f"scope would name {model._meta.label}, which is not a TimerHost. "
                "Put the mixin on the concrete model, and not on its proxy."
            )
        return scope_of(row)

    @property
    def timers(self) -> HostTimers:
        """This row's timers: `order.timers.arm("expire", after="30m")`."""
        scope = self.timer_scope
        return HostTimers(scope, manager_for(cast(models.Model, self)), self.timer_delivery)

    def timer_status(self) -> str:
        """Override this to stop a row's timers. It is asked each time that one fires.

        Return `"active"` to run the handler. With any other word, such as `"paid"`, the timer is
        discarded, and the word is stored as its `discard_status`.
        """
        return "active"

    def on_timer(self, event: Event) -> Any:
        """Call the event's handler. The row is locked, and its status is `"active"`.

        Override this to handle all events in one place. An event with no handler raises
        `LookupError`, and so its timer is retried.
        """
        model: type = type(self)
        handler = self._method_for(event, "timer_handler", handlers_of(model))
        if event.name in batch_events_of(model):
            return call_batch_handler(handler, [(self, event)])[0]
        return call_handler(handler, event)

    # So a batch may go straight to its batch handler. An override does not have this mark.
    on_timer.__dict__["only_dispatches"] = True

    def _on_timer_failure(self, event: Event, failure: Failure) -> Any:
        model: type = type(self)
        handler = self._method_for(event, "failure_handler", failure_handlers_of(model))
        return call_handler(handler, event, failure)

    @classmethod
    def _timer_retry(cls, event: str) -> Retry | None:
        model: type = cls
        return retries_of(model).get(event)

    @classmethod
    def _timer_joins_batches(cls) -> bool:
        """Whether its timers may share a transaction. Not if one locks the rows of other hosts."""
        return True

    def _timer_target(self, database: str, at: Any = None) -> Target:
        """This row as a target of a bulk call on the timers of `database`."""
        scope, own = self.timer_scope, manager_for(cast(models.Model, self)).db
        if own != database:
            raise InvalidTimer(
                f"targets include {scope!r}, whose timers are on {own!r} and not on {database!r}. "
                f"Call it on TimerJob.objects.db_manager({own!r})."
            )
        return Target(checked_name("scope", scope), self.timer_delivery, at)

    @classmethod
    def _timer_targets(cls, rows: models.QuerySet[Any], database: str, at: Any) -> Iterator[Target]:
        """`_timer_target` for each row. Where it can, it reads their keys and not the rows."""
        rows = rows.using(getattr(rows, "_db", None) or router.db_for_write(rows.model))
        if not rows.query.is_sliced and not rows.query.distinct_fields:
            rows = rows.order_by("pk")  # so that two bulk calls cannot deadlock
        if at is not None:
            rows = rows.annotate(_timer_at=at)
        first = next(iter(rows[:1]), None)
        if first is None:
            return
        first._timer_target(database)  # raises for a proxy or a database that is wrong for all
        if cls.timer_scope is TimerHost.timer_scope and isinstance(cls.timer_delivery, str):
            scope = scope_maker(rows.model, rows.db)
            columns = rows.values_list("pk", "pk" if at is None else "_timer_at")
            for pk, value in columns.iterator(CHUNK):
                if value is not None:
                    yield Target(scope(pk), cls.timer_delivery, None if at is None else value)
        else:
            for row in rows.iterator(CHUNK):
                if at is None or row._timer_at is not None:
                    yield row._timer_target(database, getattr(row, "_timer_at", None))

    def _method_for(self, event: Event, decorator: str, methods: dict[str, str]) -> Handler:
        if event.name not in methods:
            # An old worker in a rolling deploy must leave a new event to be retried.
            raise LookupError(
                f"{type(self).__name__} has no @{decorator}({event.name!r}); "
                f"it handles {sorted(methods)}."
            )
        method: Handler = getattr(self, methods[event.name])
        return method
