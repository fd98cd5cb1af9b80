"""Signals, sent after commit. The sender is `TimerJob`, and each carries the timer as `job`."""

from django.dispatch import Signal

__all__ = [
    "timer_cancelled",
    "timer_delivered",
    "timer_discarded",
    "timer_failed",
    "timer_rescued",
    "timer_scheduled",
]

timer_scheduled = Signal()
timer_cancelled = Signal()
timer_delivered = Signal()
timer_discarded = Signal()
timer_failed = Signal()  # also carries `error` and `will_retry`
timer_rescued = Signal()
