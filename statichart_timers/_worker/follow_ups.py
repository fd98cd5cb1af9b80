"""The timer that follows one that has ended: the next of its series, or its failure step."""

from django.db.models import F

from .._core.log import logger
from .._core.retry import Failure
from .._store import clock
from .._store.base import FollowUp
from ..models import TimerJob


def successor(job: TimerJob) -> FollowUp | None:
    """The next occurrence, unless the series ends here.

    An old occurrence that `retry()` has revived has none: it has passed its chain on already.
    """
    if job.chain_id is None:
        return None
    extras, series = job._extras, job._series
    series = series and series.following(now=clock.to_utc(job.attempted_at))
    if series is None:
        return None
    return FollowUp(extras.with_failure(None).with_series(series).stored or {}, series.occurrence)


def after_failure(job: TimerJob, failure: Failure, has_step: bool) -> FollowUp | None:
    """A failure step comes first, and the series goes on when that step has ended."""
    try:
        if not has_step:
            return successor(job)
        extras = job._extras.with_series(job._series if job.chain_id else None)
        return FollowUp(extras.with_failure(failure).stored or {})
    except Exception:
        logger.exception("The series of %s cannot go on until that timer is retried.", job)
        return None


def skip_suspension(job: TimerJob, follow_up_id: int) -> int | None:
    """Correct the follow-up of a timer that was suspended and resumed during its attempt.

    That follow-up was worked out from the series as it was claimed, without this suspension.
    Return its id, or `None` if the series has nothing left.
    """
    job.refresh_from_db(fields=["extras"])
    stored = TimerJob.objects.using(job._state.db).filter(pk=follow_up_id)
    failure = stored.get().failure
    follow_up = after_failure(job, failure, has_step=True) if failure else successor(job)
    if follow_up is None:
        stored.delete()
        return None
    due_at = follow_up.due_at or F("due_at")
    stored.update(extras=follow_up.extras, due_at=due_at, run_at=due_at)
    return follow_up_id
