"""What a delivery backend is, and what it may answer. No Django here either."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from datetime import timedelta

from .durations import Duration, parse_duration
from .effects import SendDelayed
from .limits import checked_name
from .retry import Failure, Retry


@dataclass(frozen=True, slots=True)
class Delivered:
    """The machine got the event. The delivery's writes commit."""


@dataclass(frozen=True, slots=True)
class Discarded:
    """The machine is not live; `status` is the host's word for why. The writes commit."""

    status: str

    def __post_init__(self) -> None:
        object.__setattr__(self, "status", checked_name("status", self.status))


class Skipped(Discarded):
    """A discard of one occurrence, after which its series goes on."""

    __slots__ = ()


@dataclass(frozen=True, slots=True, init=False)
class Snooze:
    """Not yet: roll back and try again after `delay`, without spending an attempt."""

    delay: timedelta

    def __init__(self, delay: Duration) -> None:
        object.__setattr__(self, "delay", parse_duration(delay, field="delay"))


class SnoozeKeepingWrites(Snooze):
    """A batch handler's snooze of one row. The handler's writes commit all the same."""

    __slots__ = ()


class RunAlone(Snooze):
    """Someone else has locked this member's row, and a batch never waits for one."""

    __slots__ = ()

    def __init__(self) -> None:
        super().__init__(timedelta(0))


Answer = Delivered | Discarded | Snooze


class DeliveryBackend(ABC):
    """Hands fired timers to their machines. One instance per alias serves a whole process."""

    #: How long clusters leave a due timer to some other process that delivers for this backend.
    grace: Duration = timedelta(0)

    @abstractmethod
    def deliver(self, scope: str, effect: SendDelayed) -> Answer:
        """Check that the machine is live, and feed it `fired_event(scope, effect)`.

        This runs inside the timer's transaction. Raise when the machine's store cannot answer,
        and be safe to run twice for one timer.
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
