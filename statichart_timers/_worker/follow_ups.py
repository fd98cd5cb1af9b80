"""The timer that follows one that has ended: the next of its series, or its failure step."""

from .._core.log import logger
from .._core.retry import Failure
from .._payload import envelope
from .._store import clock
from .._store.base import FollowUp
from ..models import TimerJob


def successor(job: TimerJob) -> FollowUp | None:
    """The next occurrence, unless the series ends here.

    An old occurrence that `retry()` has revived has none: it has passed its chain on already.
    """
    if job.chain_id is None:
        return None
    extras = job._extras
    series = extras.series and extras.series.following(now=clock.to_utc(job.attempted_at))
    if series is None:
        return None
    return FollowUp(extras.with_failure(None).with_series(series).stored or {}, series.occurrence)


def after_failure(job: TimerJob, failure: Failure, has_step: bool) -> FollowUp | None:
    """A failure step comes first, and the series goes on when that step has ended."""
    try:
        if not has_step:
            return successor(job)
        extras = job._extras if job.chain_id else job._extras.with_series(None)
        payload = None if job._extras.stored else envelope.as_version_2(bytes(job.payload))
        return FollowUp(extras.with_failure(failure).stored or {}, payload=payload)
    except Exception:
        logger.exception("The series of %s cannot go on until that timer is retried.", job)
        return None
