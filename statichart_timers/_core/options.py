"""How a timer function, a task or a periodic job is run."""

from collections.abc import Callable
from reprlib import repr as brief
from typing import Any, NamedTuple

from asgiref.sync import iscoroutinefunction

from .durations import parse_timeout
from .errors import InvalidTimer
from .limits import checked_name
from .retry import Retry, checked_retry
from .states import IN_TRANSACTION, ON_EVENT_LOOP, ON_THREAD


class Options(NamedTuple):
    """The defaults are a task's, and are what it would get from any other backend."""

    retry: Retry | None = None
    timeout: Any = None  # seconds, once it is checked
    atomic: bool = False
    delivery: str = "default"

    def checked(self) -> "Options":
        if not isinstance(self.atomic, bool):
            raise InvalidTimer(f"atomic must be True or False, not {brief(self.atomic)}.")
        return Options(
            checked_retry(self.retry),
            parse_timeout(self.timeout, field="timeout"),
            self.atomic,
            checked_name("delivery", self.delivery),
        )

    def runner(self, function: Callable[..., Any]) -> str:
        if self.atomic:
            return IN_TRANSACTION
        return ON_EVENT_LOOP if iscoroutinefunction(function) else ON_THREAD


def options_of(task: Any, backend: Any) -> Options:
    """What `@task` was given, and otherwise the backend's. Either may be another library's."""
    defaults: Options = getattr(backend, "_timer_options", Options())
    own = {name: value for name in Options._fields if (value := getattr(task, name, ...)) != ...}
    return defaults._replace(**own).checked() if own else defaults
