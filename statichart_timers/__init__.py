"""Durable timers for state machines in Django."""

from ._durations import parse_duration
from ._effects import Cancel, Event, SendDelayed, fired_event
from ._errors import CorruptPayload, DeliveryTimeout, InvalidTimer, WorkerLost
from ._seam import Delivered, DeliveryBackend, Discarded, Snooze, current_timer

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
