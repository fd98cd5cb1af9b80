"""A timer for a `@periodic` job. Its event is the job's name."""

from typing import Any

from django.utils.translation import gettext

from .._core.delivery import Answer, Discarded, Skipped, as_answer
from .._core.effects import SendDelayed
from .._core.retry import Failure, Retry
from .._core.states import IN_TRANSACTION
from .._operating.findings import Findings, Group
from .._operating.formatting import short_name
from .._tasks.periodic import declared, find_job
from ..models import TimerJob
from ..models._handlers import call_handler
from .base import Kind, register_kind
from .function import Call


@register_kind
class PeriodicKind(Kind):
    name = "periodic"

    def runner(self, job: TimerJob) -> str:
        found = find_job(job.event)
        return IN_TRANSACTION if job.failure else found._options.runner(found._function)

    def deliver(
        self, scope: str, effect: SendDelayed, failure: Failure | None, database: str
    ) -> Answer:
        found = find_job(effect.event)
        if failure is None:
            return _series_goes_on(Call(found).answer(call_handler(found)))
        if found._on_failure is None:
            raise LookupError(f"The periodic job {found.name!r} has no on_failure handler.")
        return _series_goes_on(as_answer(call_handler(found._on_failure, failure)))

    async def adeliver(self, scope: str, effect: SendDelayed, database: str) -> Answer:
        found = find_job(effect.event)
        return _series_goes_on(Call(found).answer(await found()))

    def get_retry(self, scope: str, event: str) -> Retry | None:
        found = declared().get(event)
        return found._options.retry if found else None

    def has_failure_step(self, scope: str, event: str) -> bool:
        found = declared().get(event)
        return bool(found and found._on_failure)

    def title(self, job: TimerJob) -> str:
        return gettext("%(name)s (periodic job)") % {"name": short_name(job.event)}

    def describe(self, job: TimerJob) -> list[tuple[str, object]]:
        return [(gettext("periodic job"), job.event)]

    def check(self, group: Group, model: Any, findings: Findings) -> None:
        if group.event not in declared():
            findings.add_group("no_periodic_job", group, name=group.event)
        elif group.is_failure_step and not self.has_failure_step(group.example, group.event):
            findings.add_group("no_failure_handler", group, name=group.event)


def _series_goes_on(answer: Answer) -> Answer:
    """A discard is of this run alone. The job is declared, and so is to run again."""
    return Skipped(answer.status) if isinstance(answer, Discarded) else answer
