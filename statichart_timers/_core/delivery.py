"""What a delivery backend is, and what it may answer. No Django here either."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Coroutine, Generator
from dataclasses import dataclass
from datetime import timedelta

from .durations import Duration, parse_duration
from .effects import SendDelayed
from .limits import checked_name
from .retry import Failure, Retry


@dataclass(frozen=True, slots=True)
class Delivered:
    """An answer to a timer: it was handled. The handler's writes commit."""


@dataclass(frozen=True, slots=True)
class Discarded:
    """An answer to a timer: it no longer applies, so do not try again.

    `status` says why, such as `"paid"`, and is stored as the timer's `discard_status`. The
    handler's writes commit.
    """

    status: str

    def __post_init__(self) -> None:
        object.__setattr__(self, "status", checked_name("status", self.status))


class Skipped(Discarded):
    """A discard of one occurrence, after which its series goes on."""

    __slots__ = ()


@dataclass(frozen=True, slots=True, init=False)
class Snooze:
    """An answer to a timer: not yet, so try again after `delay`.

        return Snooze("5m")

    The handler's writes roll back, and no attempt is spent.
    """

    delay: timedelta

    def __init__(self, delay: Duration) -> None:
        object.__setattr__(self, "delay", parse_duration(delay, field="delay"))


class SnoozeKeepingWrites(Snooze):
    """A batch handler's snooze of one row. The handler's writes commit all the same."""

    __slots__ = ()


class PutBack(Snooze):
    """The handler was not called. The timer keeps its place, and is claimed again."""

    __slots__ = ()

    def __init__(self) -> None:
        super().__init__(timedelta(0))


class RowIsLocked(PutBack):
    """Someone else has locked the timer's row."""

    __slots__ = ()


Answer = Delivered | Discarded | Snooze


def as_answer(returned: object) -> Answer:
    """What a handler or a function means by a value: returning is success."""
    if returned is None:
        return Delivered()
    if isinstance(returned, Generator | AsyncGenerator | Coroutine):
        raise TypeError(
            f"The handler returned {returned!r}, whose code has not run. A handler must not "
            "yield, and must await what it calls."
        )
    if returned is Snooze or returned is Discarded:
        raise TypeError("The handler returned a class. Write Snooze(delay) or Discarded(status).")
    return returned if isinstance(returned, Discarded | Snooze) else Delivered()


def keeps_writes(answer: object) -> bool:
    return isinstance(answer, Delivered | Discarded | SnoozeKeepingWrites)


class DeliveryBackend(ABC):
    """The base class of a backend, which takes a due timer to the machine that its scope names.

    Write `deliver`, and name the class as `BACKEND` in an entry of `DELIVERIES`. Each process makes
    one instance for that entry, with its `OPTIONS` as keyword arguments.
    """

    #: How long clusters leave a due timer to some other process that delivers for this backend.
    grace: Duration = timedelta(0)

    @abstractmethod
    def deliver(self, scope: str, effect: SendDelayed) -> Answer:
        """Check that the machine is still running, and give it `fired_event(scope, effect)`.

        Return `Delivered()`, `Discarded(status)` or `Snooze(delay)`. This runs in the timer's
        transaction, and may run twice for one timer. If the machine cannot be loaded just now,
        raise: the timer is then retried.
        """

    def get_retry(self, scope: str, event: str) -> Retry | None:
        """How to retry this timer, or `None` for the delivery's settings.

        It is asked after an attempt has failed, so it must not query the database.
        """
        return None

    def has_failure_step(self, scope: str, event: str) -> bool:
        """Whether to call `deliver_failure` for this timer, which has just failed for good.

        It must not query the database either.
        """
        return False

    def deliver_failure(self, scope: str, effect: SendDelayed, failure: Failure) -> Answer:
        """Tell the machine that the timer of `effect` has failed for good.

        It runs as `deliver` does, in a timer of its own, and gives the same answers.
        """
        raise NotImplementedError(f"{type(self).__name__} has no deliver_failure().")

    def _caller_context(self) -> object:
        """What a task stores as its `caller_context`, since its caller cannot give one."""
        return None

    def _takes_batches(self, scope: str, event: str, database: str) -> bool:
        """Whether it has a `_deliver_together` for the timers of this event and model."""
        return False

    def _takes_coroutines(self) -> bool:
        """Whether it has an `_adeliver`, which runs on an event loop."""
        return False
