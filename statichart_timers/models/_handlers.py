"""The decorators that mark a model's methods, and finding and calling the methods so marked."""

import asyncio
import inspect
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from functools import cache
from reprlib import repr as brief
from typing import Any, NamedTuple, TypeVar, cast

from asgiref.sync import async_to_sync
from django.apps import apps
from django.db.models import Model

from .._core.delivery import Answer, Delivered, Discarded, Snooze, SnoozeKeepingWrites, as_answer
from .._core.durations import Duration, parse_timeout
from .._core.effects import Event
from .._core.errors import InvalidTimer
from .._core.limits import checked_name
from .._core.retry import Retry, checked_retry
from . import _tenancy

Handler = Callable[..., object]
_Method = TypeVar("_Method", bound=Handler)
_SECONDS_TO_UNWIND = 0.1  # between two cancels of an async handler that has timed out
_events_with_timeouts = set[str]()  # so that arming any other costs nothing


class _Mark(NamedTuple):
    method: str
    takes_batches: bool
    retry: Retry | None
    timeout: float | None


def timer_handler(
    event: str, *, retry: Retry | None = None, timeout: Duration | float | None = None
) -> Callable[[_Method], _Method]:
    """Make a `TimerHost` method the handler of `event`. Stack it for several events.

    The method takes `(self, event)`, and may be `async def`. It runs in the timer's transaction,
    with the row locked. To return is to succeed, unless the value is a `Snooze` or a `Discarded`.
    If it raises, its writes roll back, and it is retried as `retry` or else the settings say.
    `timeout` takes the place of its delivery's `TIMEOUT`.
    """
    return _marker("timer_handler", event, retry, timeout)


def batch_handler(
    event: str, *, retry: Retry | None = None, timeout: Duration | float | None = None
) -> Callable[[Any], Any]:
    """Make a `TimerHost` method a class method that handles many timers of `event` at once.

    It takes `(cls, fired)`, where `fired` is a list of `(row, event)`. The rows are locked and
    live. It may return `{row: answer}` for those that are not simply delivered. Its writes
    commit whatever those answers are. The delivery's `BATCH` sets the size of the list.
    """
    mark = _marker("timer_handler", event, retry, timeout)

    def decorate(method: Any) -> Any:
        function = method.__func__ if isinstance(method, classmethod) else method
        function.__dict__["_takes_batches"] = True
        return classmethod(mark(function))

    return decorate


def failure_handler(event: str) -> Callable[[_Method], _Method]:
    """Make a `TimerHost` method run once when a timer of `event` has failed for good.

    The method takes `(self, event, failure)`. It runs under the row's lock, as a handler does.
    """
    return _marker("failure_handler", event)


@cache
def handlers_of(host: type) -> dict[str, str]:
    """The name of the method that handles each event."""
    return {event: mark.method for event, mark in _marks(host, "timer_handler").items()}


@cache
def batch_events_of(host: type) -> frozenset[str]:
    """The events whose handlers are batch handlers."""
    marks = _marks(host, "timer_handler")
    return frozenset(event for event, mark in marks.items() if mark.takes_batches)


@cache
def failure_handlers_of(host: type) -> dict[str, str]:
    return {event: mark.method for event, mark in _marks(host, "failure_handler").items()}


@cache
def retries_of(host: type) -> dict[str, Retry | None]:
    return {event: mark.retry for event, mark in _marks(host, "timer_handler").items()}


def timeout_of(scope: str, event: str) -> float | None:
    """The `timeout=` of the handler that the scope's model has for the event."""
    if event not in _events_with_timeouts:
        return None
    with suppress(LookupError, ValueError):  # the scope names no model
        model: type = apps.get_model(_tenancy.current.without_prefix(scope).partition(":")[0])
        return _marks(model, "timer_handler")[event].timeout
    return None


def call_handler(handler: Handler, *arguments: object) -> Any:
    """An async handler's ORM calls come back to this thread, and so join its transaction."""
    answer = handler(*arguments)
    if not inspect.isawaitable(answer):
        return answer
    started, ended = Future[asyncio.Task[Any]](), threading.Event()

    async def wait() -> Any:
        if not started.set_running_or_notify_cancel():  # the timeout came first
            return None
        started.set_result(cast("asyncio.Task[Any]", asyncio.current_task()))
        try:
            return await answer
        finally:
            ended.set()

    try:
        return async_to_sync(wait)()
    finally:
        # A timeout interrupts this thread alone, and the handler must not run on without it.
        # One cancel is not enough: an ORM call in a `finally` would wait for this thread for ever.
        while not started.cancel() and not ended.is_set():
            task = started.result()
            with suppress(RuntimeError):  # it has just ended, and its loop is closed
                task.get_loop().call_soon_threadsafe(task.cancel)
            ended.wait(_SECONDS_TO_UNWIND)


def call_batch_handler(handler: Handler, fired: list[tuple[Any, Event]]) -> list[Answer]:
    """An answer for each `(row, event)`, in order."""
    # Noted first, because the handler may sort its list, and deleting a row clears its key.
    model, position = type(fired[0][0]), {row.pk: index for index, (row, _) in enumerate(fired)}
    given = call_handler(handler, fired)
    if isinstance(given, list | tuple) and any(isinstance(x, Discarded | Snooze) for x in given):
        raise TypeError(f"A batch handler must answer with {{row: answer}}, not {brief(given)}.")
    if not isinstance(given, Mapping):
        return [_batch_answer(given)] * len(position)
    answers: list[Answer] = [Delivered()] * len(position)
    for row, answer in given.items():
        if isinstance(row, model) and row.pk in position:
            answers[position[row.pk]] = _batch_answer(answer)
        elif isinstance(row, Model) or isinstance(answer, Discarded | Snooze):
            raise TypeError(f"A batch handler answered for {brief(row)}, which it was not given.")
    return answers


def _batch_answer(returned: object) -> Answer:
    answer = as_answer(returned)
    return SnoozeKeepingWrites(answer.delay) if isinstance(answer, Snooze) else answer


def _marker(
    decorator: str, event: str, retry: Retry | None = None, timeout: Duration | float | None = None
) -> Callable[[_Method], _Method]:
    if callable(event):
        raise InvalidTimer(f'event is missing: write @{decorator}("expire").')
    event = checked_name("event", event)
    options = checked_retry(retry), parse_timeout(timeout, field="timeout")
    if timeout is not None:
        _events_with_timeouts.add(event)

    def mark(method: _Method) -> _Method:
        attribute = f"_{decorator}_events"
        method.__dict__[attribute] = {**getattr(method, attribute, {}), event: options}
        method.__dict__["alters_data"] = True
        return method

    return mark


@cache
def _marks(host: type, decorator: str) -> dict[str, _Mark]:
    """A subclass may give an event to another method, or override the method by its name."""
    marks: dict[str, _Mark] = {}
    for base in reversed(host.__mro__):
        own: dict[str, _Mark] = {}
        for name, member in vars(base).items():
            takes_batches = isinstance(member, classmethod) and hasattr(
                member.__func__, "_takes_batches"
            )
            function = member.__func__ if takes_batches else member
            events = getattr(function, "__dict__", {}).get(f"_{decorator}_events", {})
            for event, options in events.items():
                if own.setdefault(event, _Mark(name, takes_batches, *options)).method != name:
                    raise TypeError(
                        f"{base.__name__}.{own[event].method} and .{name} both handle {event!r}."
                    )
        marks |= own
    return marks
