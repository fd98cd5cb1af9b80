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
"""A timer was stored, or was moved by `arm`."""

timer_cancelled = Signal()
"""A timer has ended as `cancelled`."""

timer_delivered = Signal()
"""A timer has ended as `delivered`."""

timer_discarded = Signal()
"""A timer has ended as `discarded`. `job.discard_status` says why."""

timer_failed = Signal()
"""An attempt has failed. This signal also carries `error` and `will_retry`."""

timer_rescued = Signal()
"""A timer was taken back from a worker that died or lost its connection."""
