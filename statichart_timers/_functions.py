"""Timer functions: timers for a model that is not yours, or for no model at all.

The top-level package imports this before models can load, so it imports them when it needs them.
"""

from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timedelta
from functools import update_wrapper
from importlib import import_module
from inspect import signature
from reprlib import repr as brief
from typing import TYPE_CHECKING, Any, Generic, TypeVar, overload

from asgiref.sync import sync_to_async
from django.utils.module_loading import autodiscover_modules

from ._core.durations import Duration
from ._core.effects import Event
from ._core.errors import InvalidTimer
from ._core.limits import checked_name
from ._core.options import Options
from ._core.retry import Failure, Retry

if TYPE_CHECKING:
    from .models import HostTimers, TimerJob
    from .models._hidden import HiddenRows

_Target = TypeVar("_Target")
_OnFailure = TypeVar("_OnFailure", bound=Callable[[Any, Event, Failure], object])
_Undo = TypeVar("_Undo", bound=Callable[[Any, Event, Any], object])

_SEND_ID_PREFIX = "function:"
_registry: dict[str, "TimerFunction[Any]"] = {}


class TimerFunction(Generic[_Target]):
    """What `@timer_function` makes of a function. Calling it calls the function.

    A target is a saved row of any model, or a text key. A function has one timer for each target.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        name: str,
        retry: Retry | None,
        delivery: str,
        timeout: float | None = None,
        atomic: bool = True,
        hidden_rows: "HiddenRows | None" = None,
    ) -> None:
        update_wrapper(self, function)
        self._function = function
        # python-statemachine reads this from whatever is given to `State(invoke=...)`.
        self.__code__ = TimerFunction.__call__.__code__
        self._on_failure: Callable[..., Any] | None = None
        self._undo: TimerFunction[Any] | None = None
        self._send_id = checked_name("name", _SEND_ID_PREFIX + name)
        #: What its timers store as their event: the `name=`, or else its dotted path.
        self.name = name
        self.retry = retry
        self.delivery = delivery
        #: Seconds, or `None` for its delivery's `TIMEOUT`.
        self.timeout = timeout
        self.atomic = atomic
        self._runner = Options(atomic=atomic).runner(function)
        self.hidden_rows = hidden_rows

    def __call__(self, target: _Target, event: Event) -> Any:
        return self._function(target, event)

    def __repr__(self) -> str:
        return f"<timer function {self.name!r}>"

    def on_failure(self, handler: _OnFailure) -> _OnFailure:
        """Decorate a function `(target, event, failure)`. It runs when a timer fails for good."""
        self._on_failure = handler
        return handler

    @overload
    def undo(self, handler: _Undo, /) -> _Undo: ...
    @overload
    def undo(
        self,
        /,
        *,
        retry: Retry | None = None,
        delivery: str | None = None,
        timeout: Duration | float | None = None,
        atomic: bool = True,
    ) -> Callable[[_Undo], _Undo]: ...
    def undo(
        self,
        handler: Any = None,
        /,
        *,
        retry: Retry | None = None,
        delivery: str | None = None,
        timeout: Duration | float | None = None,
        atomic: bool = True,
    ) -> Any:
        """Decorate a function `(row, event, result)` that takes a call back, for a chart's `Undo`.

        It gets the same `event.data`, and what the call returned. The options are those of
        `@timer_function`, and `delivery` defaults to this function's.
        """
        register = timer_function(
            name=f"{self.name}.undo",
            retry=retry,
            delivery=delivery or self.delivery,
            timeout=timeout,
            atomic=atomic,
        )

        def decorate(function: Any) -> Any:
            try:
                signature(function).bind("row", "event", "result")
            except TypeError:
                raise InvalidTimer(
                    f"undo of {self.name!r} must be a function of (row, event, result)."
                ) from None
            self._undo = register(function)
            return function

        return decorate if handler is None else decorate(handler)

    def arm(self, target: _Target, **options: Any) -> "TimerJob":
        """Set the target's timer, in place of any that is pending, and return it.

            nudge.arm(user, after="3d", data={"text": "Hello"})

        The options are those of `TimerJob.objects.arm`, without `send_id`: `after`, `at`, `every`,
        `calendar`, `data`, `caller_context`, `delivery` and `once`.
        """
        if "send_id" in options:
            raise InvalidTimer("send_id cannot be given: a function has one timer for each target.")
        return self._timers(target)._arm_kind(
            "function", self.name, self._send_id, function=self, **options
        )

    def cancel(self, target: _Target) -> int:
        """Cancel the target's pending timer, and return 1, or 0 if it has none."""
        return self._timers(target).cancel(self._send_id)

    def due_at(self, target: _Target) -> datetime | None:
        """When the target's pending timer is due, or `None` if it has none."""
        return self._timers(target).due_at(self._send_id)

    def remaining(self, target: _Target) -> timedelta | None:
        """The time until the target's pending timer is due, or `None` if it has none.

        It is never below zero, and stands still while the timer is suspended. With a calendar it is
        working time.
        """
        return self._timers(target).remaining(self._send_id)

    def suspend(self, target: _Target) -> int:
        """Keep the target's timer from firing until `resume`. Return 1, or 0 if it has none."""
        return self._timers(target).suspend(self._send_id)

    def resume(self, target: _Target, *, keep_remaining: bool = False) -> int:
        """Undo `suspend`. Return 1, or 0 if the target has no suspended timer.

        The timer keeps its due time. With `keep_remaining`, it gets the time that it had left.
        """
        return self._timers(target).resume(self._send_id, keep_remaining=keep_remaining)

    def reschedule(
        self, target: _Target, *, at: datetime | None = None, by: Duration | None = None
    ) -> int:
        """Move the target's pending timer to `at`, or `by` a duration such as `"-2h"`.

        Return 1, or 0 if it has none.
        """
        return self._timers(target).reschedule(self._send_id, at=at, by=by)

    async def aarm(self, target: _Target, **options: Any) -> "TimerJob":
        """The async version of `arm`."""
        return await sync_to_async(self.arm)(target, **options)

    async def acancel(self, target: _Target) -> int:
        """The async version of `cancel`."""
        return await sync_to_async(self.cancel)(target)

    async def adue_at(self, target: _Target) -> datetime | None:
        """The async version of `due_at`."""
        return await sync_to_async(self.due_at)(target)

    def _timers(self, target: object) -> "HostTimers":
        from django.db.models import Model

        from .models import HostTimers, TimerJob
        from .models._scopes import manager_for, scope_of, scope_of_key

        if isinstance(target, Model):  # true of `request.user` too, which is a lazy object
            return HostTimers(scope_of(target), manager_for(target), self.delivery)
        if isinstance(target, str):
            scope = scope_of_key(self.name, checked_name("target", target))
            return HostTimers(scope, TimerJob.objects, self.delivery)
        raise InvalidTimer(f"target must be a saved row or a text key, not {brief(target)}.")

    def _require_on_failure(self) -> Callable[..., Any]:
        if self._on_failure is None:
            raise LookupError(f"The timer function {self.name!r} has no on_failure handler.")
        return self._on_failure


@overload
def timer_function(function: Callable[[_Target, Event], object], /) -> TimerFunction[_Target]: ...
@overload
def timer_function(
    *,
    name: str | None = None,
    retry: Retry | None = None,
    delivery: str = "default",
    timeout: Duration | float | None = None,
    atomic: bool = True,
    hidden_rows: "HiddenRows | None" = None,
) -> Callable[[Callable[[_Target, Event], object]], TimerFunction[_Target]]: ...
def timer_function(
    function: Any = None,
    /,
    *,
    name: str | None = None,
    retry: Retry | None = None,
    delivery: str = "default",
    timeout: Duration | float | None = None,
    atomic: bool = True,
    hidden_rows: "HiddenRows | None" = None,
) -> Any:
    """Let a function of `(target, event)` have timers: `nudge.arm(user, after="3d")`.

    Its timers store its dotted path. With a `name` they store that, so it can move to another
    module. Then an installed app's `models` or `timers` module has to import it.

    `timeout` takes the place of its delivery's `TIMEOUT`. With `atomic=False` it is a long
    function: it runs in no transaction, its row is not locked, and it can save checkpoints.
    `hidden_rows` is `"fire"` or `"discard"`, for a row that its default manager hides.
    """
    if hidden_rows not in (None, "fire", "discard"):
        raise InvalidTimer(f'hidden_rows must be "fire" or "discard", not {brief(hidden_rows)}.')
    options = Options(retry, timeout, atomic, delivery).checked()

    def decorate(function: Callable[..., Any]) -> TimerFunction[Any]:
        if not callable(function):
            raise InvalidTimer(f"name must be a keyword: write @timer_function(name={function!r}).")
        path = path_of(function)
        if name is None and ("<" in path or path.startswith("__main__.")):
            raise InvalidTimer(
                f"name is needed, since a worker cannot import {path}. Define the function at the "
                "top level of a module, or write @timer_function(name=...)."
            )
        stored = path if name is None else checked_name("name", name)
        # The same path again is the same function, in a module that was imported twice.
        if (other := _registry.get(stored)) and path_of(other._function) != path:
            raise InvalidTimer(f"name {stored!r} is taken by {path_of(other._function)}.")
        _registry[stored] = TimerFunction(
            function, stored, **options._asdict(), hidden_rows=hidden_rows
        )
        return _registry[stored]

    return decorate if function is None else decorate(function)


def find(name: str) -> TimerFunction[Any]:
    """Importing a module registers its functions, and only a registered one is ever returned."""
    if name not in _registry:
        autodiscover_modules("timers")
    module = name
    while name not in _registry and (module := module.rpartition(".")[0]):
        if try_import(module):
            break
    if name not in _registry:
        raise LookupError(
            f"There is no @timer_function {name!r}. If it has moved, pass that as its name=. A "
            "function with a name= must be imported by an installed app's models or timers module."
        )
    return _registry[name]


def find_or_none(name: str) -> TimerFunction[Any] | None:
    with suppress(Exception):  # its delivery reports why
        return find(name)
    return None


def try_import(module: str) -> bool:
    parts = module.split(".")
    if "__main__" in parts or not all(parts):  # importing `__main__` would run a program
        return False
    try:
        import_module(module)
    except ModuleNotFoundError as error:
        if not f"{module}.".startswith(f"{error.name}."):
            raise  # the module is there, and lacks something that it imports
        return False
    return True


def path_of(function: Callable[..., Any]) -> str:
    return f"{function.__module__}.{getattr(function, '__qualname__', '<unnamed>')}"
