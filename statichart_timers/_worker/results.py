"""What each way of ending an attempt makes of its timer, and who is told."""

import traceback
from reprlib import repr as brief

from .._conf import config
from .._core.delivery import Delivered, Discarded, Snooze
from .._core.durations import parse_duration, whole_milliseconds
from .._core.errors import CorruptPayload, WorkerLost
from .._core.log import logger
from .._store.base import AttemptResult, Store
from ..backoff import exponential
from ..models import TimerJob

MAX_ERROR_LENGTH = 8000

DELIVERED = AttemptResult("delivered")
#: A late cancel committed after the last attempt had ended, so this one never starts.
CANCELLED = AttemptResult("cancelled", refund=True)


def answered(answer: object) -> AttemptResult:
    match answer:
        case Delivered():
            return DELIVERED
        case Discarded(status):
            return AttemptResult("discarded", discard_status=status)
        case Snooze(delay):
            return AttemptResult("scheduled", whole_milliseconds(delay), refund=True)
    raise TypeError(
        f"The delivery answered {brief(answer)}. "
        "It must answer Delivered(), Discarded(status) or Snooze(delay)."
    )


def raised(job: TimerJob, error: BaseException) -> AttemptResult:
    text = _storable("".join(traceback.format_exception(error)))
    if isinstance(error, CorruptPayload) or _out_of_attempts(job):
        return AttemptResult("failed", error=text)
    return AttemptResult("retryable", _backoff_ms(job), error=text)


def orphaned(job: TimerJob, error: WorkerLost) -> AttemptResult:
    """`run_at` is kept, so the timer stays ahead of its scope's later ones."""
    text = f"WorkerLost: {error}"
    return AttemptResult("failed" if _out_of_attempts(job) else "available", error=text)


def record(store: Store, job: TimerJob, result: AttemptResult) -> bool:
    """Write the result to the row and to `job`, unless its claim has been lost."""
    changes = store.record(job.pk, job.claim or 0, result)
    job.__dict__.update(changes or {})
    return changes is not None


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
