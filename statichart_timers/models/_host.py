"""Timers on a model: one row is one scope."""

from datetime import datetime
from typing import Any, cast

from django.db import models, router

from .._core.delivery import Answer
from .._core.durations import Duration
from .._core.effects import Cancel, Event
from .._core.errors import InvalidTimer
from ._handlers import handlers_of
from ._job import TimerJob, TimerManager, TimerQuerySet
from ._scopes import scope_of


class TimerHost:
    """A mixin that gives each row of a model timers of its own. It adds no field."""

    @property
    def timer_scope(self) -> str:
        """`"shop.order:42"`: the concrete model and the primary key."""
        row = cast(models.Model, self)
        model = row._meta.concrete_model or type(row)
        if not issubclass(model, TimerHost):
            raise InvalidTimer(
                f"scope would name {model._meta.label}, which is no TimerHost. "
                "Put the mixin on the concrete model, and not on its proxy."
            )
        return scope_of(row)

    @property
    def timers(self) -> "HostTimers":
        row = cast(models.Model, self)
        database = router.db_for_write(type(row), instance=row)
        if database == router.db_for_write(type(row)):
            return HostTimers(self.timer_scope, TimerJob.objects)
        if database == router.db_for_write(TimerJob):
            raise InvalidTimer(
                f"scope {self.timer_scope!r} would name another row: this one is on {database!r}, "
                f"whose timers go to the {type(row).__name__} rows on "
                f"{router.db_for_write(type(row))!r}."
            )
        # A row that was put on another database keeps its timers beside it.
        return HostTimers(self.timer_scope, TimerJob.objects.db_manager(database))

    def timer_status(self) -> str:
        """`"active"`, or the model's word for its end, under which its timers are discarded."""
        return "active"

    def on_timer(self, event: Event) -> Answer | None:
        """Call the event's handler. The row is locked, and its status is `"active"`."""
        model: type = type(self)
        handlers = handlers_of(model)
        if event.name not in handlers:
            # An old worker in a rolling deploy must leave a new event to be retried.
            raise LookupError(
                f"{type(self).__name__} has no @timer_handler({event.name!r}); "
                f"it handles {sorted(handlers)}."
            )
        answer: Answer | None = getattr(self, handlers[event.name])(event)
        return answer


class HostTimers:
    """The timers of one row: `order.timers`."""

    def __init__(self, scope: str, manager: TimerManager) -> None:
        self._scope = scope
        self._manager = manager

    def arm(
        self,
        event: str,
        *,
        after: Duration | None = None,
        at: datetime | None = None,
        **options: Any,
    ) -> TimerJob:
        return self._manager.arm(self._scope, event, after=after, at=at, **options)

    def cancel(self, send_id: Cancel | str) -> int:
        return self._manager.cancel(self._scope, send_id)

    def due_at(self, send_id: str) -> datetime | None:
        return self._manager.due_for([self._scope], send_id)[self._scope]

    def all(self) -> TimerQuerySet:
        return self._manager.filter(scope=self._scope)
