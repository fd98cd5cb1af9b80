"""What each way of ending an attempt makes of its timer."""

import traceback
from functools import partial
from reprlib import repr as brief

from .. import signals
from .._conf import config
from .._core.delivery import Delivered, Discarded, PutBack, RowIsLocked, Skipped, Snooze
from .._core.durations import parse_duration, whole_milliseconds
from .._core.errors import CorruptPayload, HiddenRow, WorkerLost
from .._core.retry import Failure, Retry, errors_in
from .._kinds import kind_of
from .._operating.errors import as_stored
from .._store import clock
from .._store.base import AttemptResult, Claim, FollowUp, Row, Store
from .._store.transaction import Callback
from ..backoff import exponential
from ..models import TimerJob
from ..models._signals import send_on_commit
from . import backends, follow_ups, reporting

MAX_ERROR_LENGTH = 8000
#: A process runs many long functions, and any of them may have killed it. So each is spared this
#: many times between two checkpoints.
FREE_LOSSES = 3

#: A late cancel committed after the last attempt had ended, so this one never starts.
CANCELLED = AttemptResult("cancelled", refund=True)
#: Its batch was closed before its turn. It can join another.
HANDED_BACK = AttemptResult("scheduled", refund=True)
#: It could not run in its batch or its process. Once tried, an `available` timer joins no batch.
RUN_ALONE = AttemptResult("available", refund=True)
DELIVERED = AttemptResult("delivered")


def answered(job: TimerJob, answer: object, successor: FollowUp | None) -> AttemptResult:
    match answer:
        case Delivered():
            if successor or job.stored_result:
                return AttemptResult("delivered", follow_up=successor, returned=job.stored_result)  # type: ignore[arg-type]
            return DELIVERED
        case Skipped(status):
            return AttemptResult("discarded", discard_status=status, follow_up=successor)
        case Discarded(status):
            return AttemptResult("discarded", discard_status=status)
        case RowIsLocked() if not job.in_batch:
            return RUN_ALONE._replace(wait_ms=_wait_for_row_ms(job))
        case PutBack():
            return RUN_ALONE
        case Snooze(delay):
            return AttemptResult("scheduled", whole_milliseconds(delay), refund=True)
    raise TypeError(
        f"The delivery answered {brief(answer)}. "
        "It must answer Delivered(), Discarded(status) or Snooze(delay)."
    )


def raised(job: TimerJob, error: BaseException) -> AttemptResult:
    text = error_text(error)
    retry, has_step = backends.policy(job)
    if isinstance(error, HiddenRow):  # a failure step would meet it too, and rule out `retry()`
        return _failed(job, error, text, has_step=False)
    if _has_failed(job, error, retry):
        # Of a group, the failure handler is told the error that decided it, or else the first.
        errors = errors_in(error)
        return _failed(job, next(filter(retry.gives_up_on, errors), errors[0]), text, has_step)
    return _after(job, error, AttemptResult("retryable", _backoff_ms(job, retry), error=text))


def orphaned(job: TimerJob, error: WorkerLost) -> AttemptResult:
    """`run_at` is kept, so the timer stays ahead of its scope's later ones."""
    if job.in_batch:
        return RUN_ALONE  # any of the members may have killed the worker
    text = f"WorkerLost: {error}"
    if (job.runner or kind_of(job).is_spared_losses) and job.losses < FREE_LOSSES:
        return _after(job, error, RUN_ALONE._replace(error=text, was_lost=True))
    retry, has_step = backends.policy(job)
    if _has_failed(job, error, retry):
        return _failed(job, error, text, has_step)
    return _after(job, error, AttemptResult("available", error=text))


def error_text(error: BaseException) -> str:
    """For `last_error`."""
    return as_stored(_storable("".join(traceback.format_exception(error))))


def claim_of(job: TimerJob) -> Claim:
    return Claim(job.pk, job.claim or 0, job.chain_id)


def record(
    store: Store, endings: list[tuple[TimerJob, AttemptResult]], *, gives_way: bool = False
) -> list[list[Callback]]:
    """Write each result to its row and its `job`. Return what each has to run after the commit."""
    rows = store.record([(claim_of(job), result) for job, result in endings], gives_way)
    return [_apply(job, changes) for (job, _), changes in zip(endings, rows, strict=True)]


def _apply(job: TimerJob, changes: Row) -> list[Callback]:
    follow_up_id = changes.pop("follow_up_id", None)
    was_resumed = changes.get("resumed_at", job.resumed_at) != job.resumed_at
    # Not `claim` or `chain_id`: if the commit is refused, they are needed to record that.
    job.__dict__.update(changes)
    if follow_up_id and was_resumed:
        follow_up_id = follow_ups.skip_suspension(job, follow_up_id)
    if follow_up_id and signals.timer_scheduled.receivers:
        follow_up = TimerJob.objects.using(job._state.db).get(pk=follow_up_id)
        return [partial(send_on_commit, signals.timer_scheduled, follow_up)]
    return []


def _has_failed(job: TimerJob, error: BaseException, retry: Retry) -> bool:
    if isinstance(error, CorruptPayload) or retry.gives_up_on(error):
        return True
    return job.attempts >= (retry.attempts or config().retry_policy(job.delivery).max_attempts)


def _failed(job: TimerJob, error: BaseException, text: str, has_step: bool) -> AttemptResult:
    failure = Failure(type(error).__name__, _storable(_message(error)), job.attempts)
    follow_up = follow_ups.after_failure(job, failure, has_step)
    dismiss = has_step and follow_up is not None
    result = AttemptResult("failed", error=text, dismiss=dismiss, follow_up=follow_up)
    return _after(job, error, result)


def _after(job: TimerJob, error: BaseException, result: AttemptResult) -> AttemptResult:
    return result._replace(returned=kind_of(job).result_after(job, error))


def _wait_for_row_ms(job: TimerJob) -> int:
    """The longer it has waited, the less often it is tried, since each try is two writes."""
    waited = clock.to_utc(job.attempted_at) - clock.to_utc(job.run_at)
    return min(max(whole_milliseconds(waited) // 4, 50), 10_000)


def _backoff_ms(job: TimerJob, retry: Retry) -> int:
    if isinstance(retry.backoff, tuple):
        return whole_milliseconds(retry.backoff[min(job.attempts, len(retry.backoff)) - 1])
    try:
        backoff = retry.backoff or config().retry_policy(job.delivery).backoff
        return whole_milliseconds(parse_duration(backoff(job.attempts), field="backoff"))
    except Exception as error:
        owner = "backoff in the Retry" if retry.backoff else "BACKOFF"
        message = "The %s of %r failed, so the default one is used. It must return a timedelta."
        name = job.event if retry.backoff else job.delivery
        reporting.report_error(job, error, message, owner, name)
        return whole_milliseconds(exponential(job.attempts))


def _message(error: BaseException) -> str:
    """`str(error)`, which `traceback` can give even where `__str__` raises."""
    return str(traceback.TracebackException(type(error), error, None, lookup_lines=False))


def _storable(text: str) -> str:
    """Both ends of a long traceback are kept: they say where it began and what went wrong."""
    text = text.replace("\0", "\\x00").encode("utf-8", "backslashreplace").decode()
    if len(text) <= MAX_ERROR_LENGTH:
        return text
    gap = "\n[...]\n"
    kept = (MAX_ERROR_LENGTH - len(gap)) // 2
    return text[:kept] + gap + text[-kept:]
