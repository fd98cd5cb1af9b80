"""The timer itself, and the mixin that gives a model timers."""

from ._handlers import batch_handler, failure_handler, timer_handler
from ._host import TimerHost
from ._job import TimerJob, TimerManager, TimerQuerySet
from ._row_timers import HostTimers
from ._states import State as TimerState

__all__ = [
    "HostTimers",
    "TimerHost",
    "TimerJob",
    "TimerManager",
    "TimerQuerySet",
    "TimerState",
    "batch_handler",
    "failure_handler",
    "timer_handler",
]

# Hosts' migrations name a mixin by its module, and must go on importing.
TimerHost.__module__ = __name__
