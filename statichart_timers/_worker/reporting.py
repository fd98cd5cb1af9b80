"""Telling the log and the signal receivers how an attempt ended."""

from .. import signals
from .._core.log import logger
from .._store.base import AttemptResult
from ..models import TimerJob
from ..models._signals import send_on_commit
from ..models._states import State


def has_receivers(result: AttemptResult) -> bool:
    """Whether a signal receiver wants to hear of it."""
    signal = _SIGNALS.get(result.state)
    scheduled = result.follow_up and signals.timer_scheduled.receivers
    return bool((signal and signal.receivers) or scheduled)


def report(job: TimerJob, error: BaseException | None = None) -> None:
    """Log and signal an attempt that has been recorded."""
    if error is not None:
        will_retry = job.finished_at is None
        logger.error(
            "Attempt %d at %s failed, and it %s.",
            *(job.attempts, job, "will be retried" if will_retry else f"is now {job.state}"),
            exc_info=error,
        )
        send_on_commit(signals.timer_failed, job, error=error, will_retry=will_retry)
    if signal := _SIGNALS.get(job.state):
        send_on_commit(signal, job)


_SIGNALS = {
    State.DELIVERED.value: signals.timer_delivered,
    State.DISCARDED.value: signals.timer_discarded,
    State.CANCELLED.value: signals.timer_cancelled,
}
