"""What a delivery backend is, and what it may answer. No Django here either."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from datetime import timedelta

from .durations import Duration, parse_duration
from .effects import SendDelayed
from .limits import checked_name


@dataclass(frozen=True, slots=True)
class Delivered:
    """The machine got the event. The delivery's writes commit."""


@dataclass(frozen=True, slots=True)
class Discarded:
    """The machine is not live; `status` is the host's word for why. The writes commit."""

    status: str

    def __post_init__(self) -> None:
        object.__setattr__(self, "status", checked_name("status", self.status))


@dataclass(frozen=True, slots=True, init=False)
class Snooze:
    """Not yet: roll back and try again after `delay`, without spending an attempt."""

    delay: timedelta

    def __init__(self, delay: Duration) -> None:
        object.__setattr__(self, "delay", parse_duration(delay, field="delay"))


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
