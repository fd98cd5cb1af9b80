"""Timers on a model: one row is one scope."""

from typing import ClassVar, cast

from django.db import models

from .._core.delivery import Answer
from .._core.effects import Event
from .._core.errors import InvalidTimer
from .._core.retry import Failure, Retry
from ._handlers import Handler, call_handler, failure_handlers_of, handlers_of, retries_of
from ._row_timers import HostTimers
from ._scopes import manager_for, scope_of


class TimerHost:
    """A mixin that gives each row of a model timers of its own. It adds no field."""

    #: The entry of `DELIVERIES` that this model's timers get, unless `arm` names another.
    timer_delivery: ClassVar[str] = "default"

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
    def timers(self) -> HostTimers:
        """This row's timers: `order.timers.arm("expire", after="30m")`."""
        scope = self.timer_scope
        return HostTimers(scope, manager_for(cast(models.Model, self)), self.timer_delivery)

    def timer_status(self) -> str:
        """`"active"`, or the model's word for its end, under which its timers are discarded."""
        return "active"

    def on_timer(self, event: Event) -> Answer | None:
        """Call the event's handler. The row is locked, and its status is `"active"`."""
        model: type = type(self)
        return call_handler(self._method_for(event, "timer_handler", handlers_of(model)), event)

    def _on_timer_failure(self, event: Event, failure: Failure) -> Answer | None:
        model: type = type(self)
        handler = self._method_for(event, "failure_handler", failure_handlers_of(model))
        return call_handler(handler, event, failure)

    @classmethod
    def _timer_retry(cls, event: str) -> Retry | None:
        model: type = cls
        return retries_of(model).get(event)

    def _method_for(self, event: Event, decorator: str, methods: dict[str, str]) -> Handler:
        if event.name not in methods:
            # An old worker in a rolling deploy must leave a new event to be retried.
            raise LookupError(
                f"{type(self).__name__} has no @{decorator}({event.name!r}); "
                f"it handles {sorted(methods)}."
            )
        method: Handler = getattr(self, methods[event.name])
        return method
