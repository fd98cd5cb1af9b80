"""When to try a timer again, and what its failure handler is told."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from reprlib import repr as brief
from typing import Any

from .durations import Duration, parse_duration
from .errors import InvalidTimer
from .limits import MAX_ATTEMPTS, checked_int

Backoff = Callable[[int], Duration]
ErrorClasses = type[BaseException] | tuple[type[BaseException], ...]


@dataclass(frozen=True, slots=True, init=False)
class Retry:
    """How one kind of timer is retried. What is left out comes from its delivery's settings.

        Retry(attempts=4, backoff=["1m", "1h", "1d"], give_up_on=CardDeclined)

    `attempts` includes the first one. `backoff` is the wait after a failed attempt: a duration, a
    list whose last entry repeats, or a function of the number of attempts so far. An error in
    `give_up_on`, a class or a tuple of them, fails the timer at once.
    """

    attempts: int | None
    backoff: tuple[timedelta, ...] | Backoff | None
    give_up_on: tuple[type[BaseException], ...]

    def __init__(
        self,
        attempts: int | None = None,
        *,
        backoff: Duration | Sequence[Duration] | Backoff | None = None,
        give_up_on: ErrorClasses = (),
    ) -> None:
        if attempts is not None:
            attempts = checked_int("attempts", attempts, 1, MAX_ATTEMPTS, "from 1 to 2**31 - 1")
        object.__setattr__(self, "attempts", attempts)
        object.__setattr__(self, "backoff", _checked_backoff(backoff))
        object.__setattr__(self, "give_up_on", _checked_errors(give_up_on))

    def gives_up_on(self, error: BaseException) -> bool:
        """Whether this error, or one in this `ExceptionGroup`, fails the timer at once."""
        return any(isinstance(each, self.give_up_on) for each in (error, *errors_in(error)))


@dataclass(frozen=True, slots=True)
class Failure:
    """Why a timer failed for good. A failure handler gets it as its last argument.

    `error_type` and `message` describe the last error. `attempts` is how many were made.
    """

    #: The name of the last error's class, such as `"CardDeclined"` or `"DeliveryTimeout"`.
    error_type: str
    message: str
    attempts: int
    #: In a chart: the id of the state whose invocation has failed, and the function's name.
    state: str = field(default="", compare=False)
    function: str = field(default="", compare=False)


def errors_in(error: BaseException) -> list[BaseException]:
    """The errors that a group holds, such as one out of a `TaskGroup`. Else just the error."""
    if isinstance(error, BaseExceptionGroup):
        return [inner for each in error.exceptions for inner in errors_in(each)]
    return [error]


def checked_retry(retry: object) -> Retry | None:
    if retry is None or isinstance(retry, Retry):
        return retry
    raise InvalidTimer(f"retry must be a Retry, such as Retry(attempts=3), not {brief(retry)}.")


def _checked_backoff(
    backoff: Duration | Sequence[Duration] | Backoff | None,
) -> tuple[timedelta, ...] | Backoff | None:
    if backoff is None or callable(backoff):
        return backoff
    waits: Sequence[Any] = backoff if isinstance(backoff, list | tuple) else [backoff]
    if not waits:
        raise InvalidTimer("backoff must not be an empty list. Leave it out for the default.")
    return tuple(parse_duration(wait, field="backoff") for wait in waits)


def _checked_errors(errors: ErrorClasses) -> tuple[type[BaseException], ...]:
    classes = tuple(errors) if isinstance(errors, tuple | list) else (errors,)
    for each in classes:
        if not (isinstance(each, type) and issubclass(each, BaseException)):
            raise InvalidTimer(
                f"give_up_on must be an exception class or a tuple of them, not {brief(each)}."
            )
    return classes
