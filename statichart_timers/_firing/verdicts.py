"""What each way of ending an attempt makes of its timer, and who is told."""

import traceback
from reprlib import repr as brief

from .. import signals
from .._announce import announce, logger
from .._conf import config
from .._durations import parse_duration, whole_milliseconds
from .._errors import CorruptPayload, WorkerLost
from .._seam import Delivered, Discarded, Snooze
from .._store.base import Store, Verdict
from .._store.states import State
from ..backoff import exponential
from ..models import TimerJob

MAX_ERROR_LENGTH = 8000

DELIVERED = Verdict("delivered")
#: A late cancel committed after the last attempt had ended, so this one never starts.
CANCELLED = Verdict("cancelled", refund=True)


def answered(answer: object) -> Verdict:
    match answer:
        case Delivered():
            return DELIVERED
        case Discarded(status):
            return Verdict("discarded", discard_status=status)
        case Snooze(delay):
            return Verdict("scheduled", whole_milliseconds(delay), refund=True)
    raise TypeError(
        f"The delivery answered {brief(answer)}. "
        "It must answer Delivered(), Discarded(status) or Snooze(delay)."
    )


def raised(job: TimerJob, error: BaseException) -> Verdict:
    text = _storable("".join(traceback.format_exception(error)))
    if isinstance(error, CorruptPayload) or _out_of_attempts(job):
        return Verdict("failed", error=text)
    return Verdict("retryable", _backoff_ms(job), error=text)


def orphaned(job: TimerJob, error: WorkerLost) -> Verdict:
    """`run_at` is kept, so the timer stays ahead of its scope's later ones."""
    text = f"WorkerLost: {error}"
    return Verdict("failed" if _out_of_attempts(job) else "available", error=text)


def record(store: Store, job: TimerJob, verdict: Verdict) -> bool:
    """Write the verdict to the row and to `job`, unless its claim has been lost."""
    changes = store.record(job.pk, job.claim or 0, verdict)
    job.__dict__.update(changes or {})
    return changes is not None


def is_awaited(verdict: Verdict) -> bool:
    """Whether a signal receiver wants to hear of it."""
    signal = _SIGNALS.get(verdict.state)
    return bool(signal and signal.receivers)


def report(job: TimerJob, error: BaseException | None = None) -> None:
    """Log and signal an attempt that has been recorded."""
    if error is not None:
        will_retry = job.finished_at is None
        logger.error(
            "Attempt %d at %s failed, and it %s.",
            *(job.attempts, job, "will be retried" if will_retry else f"is now {job.state}"),
            exc_info=error,
        )
        announce(signals.timer_failed, job, error=error, will_retry=will_retry)
    if signal := _SIGNALS.get(job.state):
        announce(signal, job)


_SIGNALS = {
    State.DELIVERED.value: signals.timer_delivered,
    State.DISCARDED.value: signals.timer_discarded,
    State.CANCELLED.value: signals.timer_cancelled,
}


def _out_of_attempts(job: TimerJob) -> bool:
    return job.attempts >= config().retry_policy(job.delivery).max_attempts


def _backoff_ms(job: TimerJob) -> int:
    try:
        backoff = config().retry_policy(job.delivery).backoff
        return whole_milliseconds(parse_duration(backoff(job.attempts), field="BACKOFF"))
    except Exception:
        logger.exception("The BACKOFF of %r failed, so the default one is used.", job.delivery)
        return whole_milliseconds(exponential(job.attempts))


def _storable(text: str) -> str:
    """Both ends of a long traceback are kept: they say where it began and what went wrong."""
    text = text.replace("\0", "\\x00").encode("utf-8", "backslashreplace").decode()
    if len(text) <= MAX_ERROR_LENGTH:
        return text
    gap = "\n[...]\n"
    kept = (MAX_ERROR_LENGTH - len(gap)) // 2
    return text[:kept] + gap + text[-kept:]
