"""The default backend. It leaves the work to the timer's kind."""

from itertools import takewhile

from django.db import router

from .._core.delivery import Answer, DeliveryBackend
from .._core.effects import SendDelayed
from .._core.retry import Failure, Retry
from .._kinds import batches, kind_of
from .._worker.current import current_timer
from ..models import TimerJob


class ModelDelivery(DeliveryBackend):
    """The default backend. It locks the row that the scope names, and calls its handler.

    The timer is discarded if the row is gone, or if its `timer_status()` is not `"active"`. This
    backend also calls timer functions.
    """

    def deliver(self, scope: str, effect: SendDelayed) -> Answer:
        job = current_timer()
        database = (job and job._state.db) or router.db_for_write(TimerJob)
        return kind_of(job).deliver(scope, effect, job.failure if job else None, database)

    def deliver_failure(self, scope: str, effect: SendDelayed, failure: Failure) -> Answer:
        # Through `deliver`, so that whatever a subclass puts around it surrounds this too.
        return self.deliver(scope, effect)

    def get_retry(self, scope: str, event: str) -> Retry | None:
        return kind_of(current_timer()).get_retry(scope, event)

    def has_failure_step(self, scope: str, event: str) -> bool:
        return kind_of(current_timer()).has_failure_step(scope, event)

    def _takes_batches(self, scope: str, event: str, database: str) -> bool:
        return self._can_pass_by("_deliver_together") and batches.takes_batches(
            scope, event, database
        )

    def _takes_coroutines(self) -> bool:
        return self._can_pass_by("_adeliver")

    def _can_pass_by(self, method: str) -> bool:
        """A `deliver` of the host's own has to see every timer, so no other way may be taken."""
        return not any(
            "deliver" in vars(base) and method not in vars(base)
            for base in takewhile(lambda base: base is not ModelDelivery, type(self).__mro__)
        )

    async def _adeliver(self, job: TimerJob, effect: SendDelayed) -> Answer:
        return await kind_of(job).adeliver(job.scope, effect, job._state.db or "")

    def _deliver_together(self, jobs: list[TimerJob], effects: list[SendDelayed]) -> list[Answer]:
        return batches.deliver_together(jobs, effects)
