"""Durable timers for state machines in Django."""

from ._core.delivery import Delivered, DeliveryBackend, Discarded, Snooze
from ._core.durations import parse_duration
from ._core.effects import Cancel, Event, SendDelayed, fired_event
from ._core.errors import CorruptPayload, DeliveryTimeout, InvalidTimer, WorkerLost
from ._worker.current import current_timer

__all__ = [
    "Cancel",
    "CorruptPayload",
    "Delivered",
    "DeliveryBackend",
    "DeliveryTimeout",
    "Discarded",
    "Event",
    "InvalidTimer",
    "SendDelayed",
    "Snooze",
    "WorkerLost",
    "current_timer",
    "fired_event",
    "parse_duration",
]
