"""Timers on a model: one row is one scope."""

from collections.abc import Callable
from datetime import datetime
from typing import Any, ClassVar, TypeVar, cast

from django.apps import apps
from django.core.exceptions import ValidationError
from django.db import models, router

from .._durations import Duration
from .._effects import Cancel, Event
from .._errors import InvalidTimer
from .._limits import checked_name
from .._seam import Answer
from ._job import TimerJob
from ._manager import TimerManager
from ._queryset import TimerQuerySet

_Handler = TypeVar("_Handler", bound=Callable[..., Answer | None])


def timer_handler(event: str) -> Callable[[_Handler], _Handler]:
    """Make a `TimerHost` method the handler of `event`. Stack it for several events."""
    if callable(event):
        raise InvalidTimer('event is missing: write @timer_handler("expire").')
    event = checked_name("event", event)

    def mark(method: _Handler) -> _Handler:
        method.__dict__["_timer_events"] = (*getattr(method, "_timer_events", ()), event)
        method.__dict__["alters_data"] = True
        return method

    return mark


class TimerHost:
    """A mixin that gives each row of a model timers of its own. It adds no field."""

    _timer_handlers: ClassVar[dict[str, str]] = {}  # method names by event

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls._timer_handlers = {}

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
        if row.pk is None:
            raise InvalidTimer(f"scope needs a primary key: save the {model.__name__} first.")
        key = model._meta.pk
        if isinstance(key, models.CompositePrimaryKey):
            return f"{model._meta.label_lower}:{key.value_to_string(row)}"
        return f"{model._meta.label_lower}:{key.to_python(row.pk)}"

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
        handlers = self._handlers()
        if event.name not in handlers:
            # An old worker in a rolling deploy must leave a new event to be retried.
            raise LookupError(
                f"{type(self).__name__} has no @timer_handler({event.name!r}); "
                f"it handles {sorted(handlers)}."
            )
        answer: Answer | None = getattr(self, handlers[event.name])(event)
        return answer

    @classmethod
    def _handlers(cls) -> dict[str, str]:
        if not cls._timer_handlers:
            cls._timer_handlers.update(_find_handlers(cls))
        return cls._timer_handlers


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


def host_row(scope: str, timers_database: str) -> models.QuerySet[Any]:
    """The row that `scope` names, if it still exists. Raise `LookupError` if it cannot name one."""
    label, colon, key = scope.partition(":")
    try:
        model: type[models.Model] = apps.get_model(label)
        if not colon or TimerHost not in model.__mro__:
            raise LookupError(f"{label!r} is no TimerHost, or the primary key is missing.")
        pk = model._meta.pk.to_python(key)
    except (LookupError, ValueError, ValidationError) as error:
        raise LookupError(
            f"Scope {scope!r} does not name a row of a TimerHost model, as 'shop.order:42' does. "
            "A scope of another kind needs a delivery backend of its own."
        ) from error
    usual = timers_database == router.db_for_write(TimerJob)
    database = router.db_for_write(model) if usual else timers_database
    return model._base_manager.using(database).filter(pk=pk)


def _find_handlers(host: type) -> dict[str, str]:
    """A subclass may give an event to another method, or override the method by its name."""
    handlers: dict[str, str] = {}
    for base in reversed(host.__mro__):
        own: dict[str, str] = {}
        for name, member in vars(base).items():
            for event in getattr(member, "__dict__", {}).get("_timer_events", ()):
                if own.setdefault(event, name) != name:
                    raise TypeError(
                        f"{base.__name__}.{own[event]} and .{name} both handle {event!r}."
                    )
        handlers |= own
    return handlers
