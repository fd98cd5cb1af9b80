"""The timer itself, and the mixin that gives a model timers."""

from ._handlers import timer_handler
from ._host import HostTimers, TimerHost
from ._job import TimerJob, TimerManager, TimerQuerySet
from ._states import State as TimerState

__all__ = [
    "HostTimers",
    "TimerHost",
    "TimerJob",
    "TimerManager",
    "TimerQuerySet",
    "TimerState",
    "timer_handler",
]

# Hosts' migrations name a mixin by its module, and must go on importing.
TimerHost.__module__ = __name__
