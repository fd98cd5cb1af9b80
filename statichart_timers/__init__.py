"""Durable timers for state machines in Django."""

from ._core.delivery import Delivered, DeliveryBackend, Discarded, Snooze
from ._core.durations import parse_duration
from ._core.effects import Cancel, Event, SendDelayed, fired_event
from ._core.errors import CorruptPayload, DeliveryTimeout, InvalidTimer, TimerCancelled, WorkerLost
from ._core.retry import Failure, Retry
from ._functions import TimerFunction, timer_function
from ._tasks.periodic import PeriodicJob, periodic
from ._worker.current import current_timer

__all__ = [
    "Cancel",
    "CorruptPayload",
    "Delivered",
    "DeliveryBackend",
    "DeliveryTimeout",
    "Discarded",
    "Event",
    "Failure",
    "InvalidTimer",
    "PeriodicJob",
    "Retry",
    "SendDelayed",
    "Snooze",
    "TimerCancelled",
    "TimerFunction",
    "WorkerLost",
    "current_timer",
    "fired_event",
    "parse_duration",
    "periodic",
    "timer_function",
]
