"""Noting on a delivered timer that its timed transition went to its `on_error` state."""

from .._worker.results import error_text
from ..models import TimerJob


def note_error_state(job: TimerJob, error: BaseException, state: object) -> None:
    """In the attempt's transaction. `facts.error_state` reads it."""
    TimerJob.objects.using(job._state.db).filter(pk=job.pk).update(
        last_error=error_text(error), extras=job._extras.with_error_state(str(state)).stored
    )
