"""Telling the log, the error tracker and the signal receivers how an attempt ended."""

import traceback
from collections.abc import Callable

from .. import signals
from .._kinds import kind_of
from .._payload import envelope
from .._store.base import AttemptResult
from ..models import TimerJob
from ..models._signals import send_on_commit
from ..models._states import State
from .repeats import log_error

#: Called inside an `except` block for each error, as django-q2 calls its `error_reporter`.
error_tracker: Callable[[], object] | None = None


def has_receivers(result: AttemptResult) -> bool:
    """Whether a signal receiver wants to hear of it."""
    signal = _SIGNALS.get(result.state)
    scheduled = result.follow_up and signals.timer_scheduled.receivers
    return bool((signal and signal.receivers) or scheduled)


def report(job: TimerJob, error: BaseException | None = None) -> None:
    """Log and signal an attempt that has been recorded."""
    if error is not None:
        will_retry = job.finished_at is None
        report_error(
            job,
            error,
            "Attempt %d at %s failed, and it %s.",
            *(job.attempts, job, "will be retried" if will_retry else f"is now {job.state}"),
        )
        send_on_commit(signals.timer_failed, job, error=error, will_retry=will_retry)
    if signal := _SIGNALS.get(job.state):
        send_on_commit(signal, job)
    kind_of(job).report(job, error)


def report_error(job: TimerJob, error: BaseException, message: str, *args: object) -> None:
    """Log an error that came from a timer's code, and send it to the error tracker."""
    if envelope.is_encoded(bytes(job.payload)):
        _clear_variables(error)
    log_error(job, error, message, *args)
    if error_tracker is None:
        return
    original = error.__traceback__
    try:
        raise error
    except BaseException:
        error.__traceback__ = original  # without this function's frame
        try:
            error_tracker()
        except Exception as failure:
            log_error(job, failure, "Cannot report an error of %s to the error_reporter.", job)


def _clear_variables(error: BaseException) -> None:
    """Error trackers send the variables of each frame, and many of those hold the plain payload."""
    waiting: list[BaseException | None] = [error]
    seen = set()
    while waiting:
        each = waiting.pop()
        if each is not None and id(each) not in seen:
            seen.add(id(each))
            traceback.clear_frames(each.__traceback__)
            waiting += [each.__cause__, each.__context__]
            if isinstance(each, BaseExceptionGroup):
                waiting += each.exceptions


_SIGNALS = {
    State.DELIVERED.value: signals.timer_delivered,
    State.DISCARDED.value: signals.timer_discarded,
    State.CANCELLED.value: signals.timer_cancelled,
}
