"""Storing a task as a timer, and reading its result."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from django.apps import apps
from django.core.checks import CheckMessage, Error
from django.core.exceptions import ImproperlyConfigured

from .._conf import BadSetting, config, over_defaults, reading
from .._core.durations import whole_milliseconds
from .._core.errors import InvalidTimer
from .._core.limits import checked_name
from .._core.options import Options, options_of
from .._payload import envelope
from .._store import store_for
from .._store.base import NewTimer
from . import stored
from .framework import BaseTaskBackend, InvalidTask, base, exceptions, signals


@dataclass(frozen=True, slots=True, kw_only=True)
class TimerTask(base.Task):  # type: ignore[type-arg]
    """A task with the arguments that our backend adds to `@task`. `...` is the backend's own."""

    retry: Any = ...
    timeout: Any = ...
    atomic: Any = ...
    delivery: Any = ...


class TimerBackend(BaseTaskBackend):
    """Stores each task as a timer, in your transaction. The clusters that fire timers run it.

        TASKS = {"default": {"BACKEND": "statichart_timers.tasks.TimerBackend"}}

    `@task` also takes `retry`, `timeout`, `atomic` and `delivery`. `OPTIONS` sets their defaults,
    in capitals. Without them a task has one attempt, no timeout and no transaction.
    """

    task_class = TimerTask
    supports_async_task = supports_defer = supports_get_result = supports_priority = True

    def validate_task(self, task: Any) -> None:
        super().validate_task(task)
        try:
            options_of(task, None)
        except InvalidTimer as error:
            raise InvalidTask(f"In {task.module_path}, {error}") from None

    def enqueue(self, task: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        from ..models import TimerJob, _tenancy
        from ..models._timing import checked_at

        self.validate_task(task)
        try:
            stored.find_task(task.module_path)
        except LookupError as error:
            raise InvalidTask(str(error)) from None
        options, timers, delay_ms = options_of(task, self), TimerJob.objects, 0
        if task.run_after is not None:
            delay = checked_at(task.run_after) - store_for(timers.db).now()
            delay_ms = max(0, whole_milliseconds(delay))
        delivery = config().delivery(options.delivery)
        is_default_queue = task.queue_name == base.DEFAULT_TASK_QUEUE_NAME
        timer = NewTimer(
            scope=f"{_tenancy.current.prefix()}{stored.PREFIX}{uuid.uuid4()}",
            ordinal=1,
            send_id=checked_name("backend", stored.PREFIX + self.alias),
            event=checked_name("the task's path", task.module_path),
            queue=delivery.queue
            if is_default_queue
            else checked_name("queue_name", task.queue_name),
            delivery=delivery.alias,
            timeout=options.timeout,
            delay_ms=delay_ms,
            id_from_author=True,
            kind="task",
            runner=options.runner(task.func),
            payload=_payload(task, args, kwargs, delivery.model_backend._caller_context()),
            rank=int(task.priority) + stored.RANK_OFFSET,
        )
        result = stored.task_result(timers._schedule(timer))
        signals.task_enqueued.send(type(self), task_result=result)
        return result

    def get_result(self, result_id: str) -> Any:
        from ..models import TimerJob, _tenancy

        try:
            scope = f"{_tenancy.current.prefix()}{stored.PREFIX}{uuid.UUID(str(result_id))}"
            job = TimerJob.objects.get(scope=scope, ordinal=1, kind="task")
        except (ValueError, TimerJob.DoesNotExist):
            raise exceptions.TaskResultDoesNotExist(result_id) from None
        return stored.task_result(job)

    def check(self, **kwargs: Any) -> list[CheckMessage]:
        try:
            if not apps.is_installed("statichart_timers"):
                raise ImproperlyConfigured("It needs 'statichart_timers' in INSTALLED_APPS.")
            config().delivery(self._timer_options.delivery)
        except BadSetting as error:
            return [Error(error.problem, hint=error.hint, id="statichart_timers.E001")]
        except (ImproperlyConfigured, InvalidTimer) as error:
            return [Error(f"TASKS[{self.alias!r}]: {error}", id="statichart_timers.E001")]
        return []

    @cached_property
    def _timer_options(self) -> Options:
        where = f"TASKS[{self.alias!r}]['OPTIONS']"
        defaults = {name.upper(): value for name, value in Options._field_defaults.items()}
        given = over_defaults(where, self.options, defaults)
        with reading(where, example="'RETRY': Retry(attempts=3), 'TIMEOUT': '5m'"):
            return Options(*given.values()).checked()


def _payload(task: Any, args: Sequence[Any], kwargs: dict[str, Any], context: object) -> bytes:
    data = {
        "v": stored.VERSION,
        **stored.as_json({"args": args, "kwargs": kwargs}),
        "queue_name": task.queue_name,
        "run_after": task.run_after,
    }
    try:
        return envelope.pack(data, context, config().codec)
    except InvalidTimer as error:
        raise InvalidTimer(f"The arguments of {task.module_path} are refused: {error}") from None
