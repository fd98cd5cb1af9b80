"""Why did this one not fire? A timer's situation, in a few sentences."""

from collections.abc import Iterator
from datetime import timedelta

from django.utils.translation import gettext

from .._conf import config
from .._core.states import PRUNABLE, READY
from .._kinds import kind_of
from .._worker import backends
from ..models import TimerJob
from ..models._holds import PAUSED, holds_in
from ..models._states import State
from .facts import ends_on_resume, error_state, has_extra, is_skipped_on_resume
from .figures import LATE
from .formatting import from_now, percent, printable, span
from .times import due, hold, is_late, is_overdue, offset, waited


def diagnose(job: TimerJob) -> Iterator[str]:
    """`job` comes from `for_display`."""
    facts = {
        "attempts": job.attempts,
        "most": _most_attempts(job) if job.state == State.RETRYABLE else None,
        "queue": printable(job.queue),
        "delivery": printable(job.delivery),
        "status": printable(job.discard_status),
        "next": from_now(offset(job, job.run_at)),
        "progress": percent(job.progress or 0),
        "error_state": error_state(job),
        "kept": kind_of(job).kept_until(job),
        "waited": span(waited(job)),
        "tried": from_now(offset(job, job.attempted_at or job.run_at)),
        "finished": from_now(offset(job, job.finished_at or job.run_at)),
    }
    for sentence in _sentences(job):
        yield sentence % facts


def _most_attempts(job: TimerJob) -> int:
    retry, _has_step = backends.policy(job)
    return retry.attempts or config().retry_policy(job.delivery).max_attempts


def _sentences(job: TimerJob) -> Iterator[str]:
    if has_extra(job, "failure"):
        yield gettext(
            "This is a failure step: it calls the failure handler of a timer that failed."
        )
    if job.dismissed_at and job.state == State.FAILED:
        yield gettext("It failed for good %(finished)s, on attempt %(attempts)d.")
        if job.dismissed_at == job.finished_at:  # one statement did both
            yield gettext("It was handed to its failure handler, and so is dismissed.")
        else:
            yield gettext("It was dismissed, so it raises no alert and cannot be retried.")
        return
    if job.state in PRUNABLE:
        yield _ending(job)
        return
    cancelled = job.cancel_requested()
    if job.state == State.EXECUTING:
        yield gettext("A worker is delivering it. Attempt %(attempts)d began %(tried)s.")
        if job.runner and job.progress is not None:
            yield gettext("It is %(progress)s done.")
        running_for = -offset(job, job.attempted_at or job.run_at)
        if job.timeout and (running_for - LATE).total_seconds() > job.timeout:
            yield gettext("That is well past its timeout. Is a cluster running, to rescue it?")
        if cancelled:
            yield gettext("A cancel has come since: it is not tried again after this attempt.")
        elif job.suspended_at:
            yield gettext("It has been suspended since. That applies after this attempt.")
    elif cancelled:
        yield gettext("It was cancelled during its last attempt, and will not be tried again.")
    elif kind_of(job).kept_until(job):
        yield gettext("It is %(kept)s.")
    elif job.state in READY:
        yield from _wait(job)
    elif job.state == State.SUSPENDED:
        yield gettext("It is suspended, and does not fire until it is resumed.")
        if offset(job, job.run_at) > timedelta(0):
            yield gettext("If it is resumed now, it fires %(next)s.")
        elif ends_on_resume(job):
            yield gettext("Resuming it ends its series, which has no occurrence left.")
        elif is_skipped_on_resume(job):
            yield gettext(
                "Resuming it skips this occurrence, unless it keeps the time it had left."
            )
        else:
            yield gettext("If it is resumed now, it fires at once.")
    else:
        yield gettext("It failed for good %(finished)s, on attempt %(attempts)d.")
        if job.superseded:
            yield gettext(
                "Its send id was cancelled or armed again since, so it cannot be retried."
            )
        else:
            yield gettext("Fix the cause, then retry it.")
    if job.delivery not in config().deliveries:
        yield gettext("Its delivery, “%(delivery)s”, is not in this process's settings.")


def _ending(job: TimerJob) -> str:
    if error_state(job):
        return gettext(
            "Its transition raised an error %(finished)s, so the row went to its on_error state, "
            "“%(error_state)s”."
        )
    if job.state == State.DELIVERED and job.last_error:
        return gettext("It was delivered %(finished)s, after an earlier attempt had gone wrong.")
    if job.state == State.DELIVERED:
        return gettext("It was delivered %(finished)s.")
    if job.state == State.CANCELLED:
        return gettext("It was cancelled, or replaced by arming it again, %(finished)s.")
    if job.discard_status == "superseded":
        return gettext("It was discarded %(finished)s: a cancel came just as it fired.")
    return gettext("It was discarded %(finished)s. The reason given was “%(status)s”.")


def _was_snoozed(job: TimerJob) -> bool:
    if job.state != State.SCHEDULED or job.attempted_at is None:
        return False
    # A retry by an operator sets the attempts to 0 and keeps the error. Once resumed or
    # rescheduled, that timer is scheduled too.
    was_retried = job.attempts == 0 and bool(job.last_error)
    return not was_retried and offset(job, job.run_at) > offset(job, job.attempted_at)


def _hold(job: TimerJob, *, is_its_own: bool) -> str:
    if is_its_own and hold(job) == PAUSED:
        return gettext("It is due, but its delivery, “%(delivery)s”, is paused.")
    if is_its_own:
        return gettext("It is due, and held by a limit of its delivery, “%(delivery)s”.")
    if hold(job) == PAUSED:
        return gettext("It is due, but follows a timer of its scope whose delivery is paused.")
    return gettext("It is due, but follows a timer of its scope that is held by a limit.")


def _wait(job: TimerJob) -> Iterator[str]:
    if job.state == State.RETRYABLE:
        yield gettext("Attempt %(attempts)d of %(most)d went wrong.")
    elif _was_snoozed(job):
        yield gettext("Its handler snoozed it.")
    own_hold = holds_in(job._state.db or TimerJob.objects.db).reasons.get(job.delivery)
    if hold(job):
        yield _hold(job, is_its_own=bool(own_hold))
        return
    if not is_overdue(job):
        if job.attempted_at:
            yield gettext("The next try is %(next)s.")
        else:
            yield gettext("It is not due yet: it fires %(next)s.")
        if own_hold == PAUSED:
            yield gettext("But its delivery, “%(delivery)s”, is paused, and it waits for that too.")
        return
    if job.wait_until:
        yield kind_of(job).why_put_back()
        return
    if due(job) != job.due_at:
        yield gettext("It was made due ahead of its deadline.")
    yield gettext("It is due, and has waited %(waited)s for a worker.")
    of_scope = TimerJob.objects.using(job._state.db).filter(scope=job.scope)
    if not job.runner and of_scope.filter(state=State.EXECUTING, runner="").exists():
        yield gettext("Another timer of its scope is executing, and they fire one at a time.")
    elif is_late(job):
        yield gettext(
            "Check that a cluster is firing the queue “%(queue)s”, and has a free worker."
        )
