from datetime import datetime
from typing import Any

from django.core.management.base import CommandParser

from ..._core.limits import checked_int
from ..._operating.formatting import error_summary, from_now, local_time, message_first
from ..._operating.times import due
from ..._store import clock, store_for
from ...models import TimerJob
from .. import _filters
from .._command import TimersCommand
from .._output import FIELDS, document, table

_HEADINGS = ("ID", "STATE", "SCOPE", "EVENT", "DUE", "", "ATTEMPTS", "QUEUE", "NOTE")
_MOST = 100_000


class Command(TimersCommand):
    help = "List timers, the earliest due first. Their payloads are never shown."

    def add_arguments(self, parser: CommandParser) -> None:
        super().add_arguments(parser)
        _filters.add_filters(parser)
        parser.add_argument(
            "--limit", type=int, default=100, help=f"How many, up to {_MOST}. Default: 100."
        )

    def handle(self, *args: Any, **options: Any) -> None:
        limit = checked_int("--limit", options["limit"], 1, _MOST, f"from 1 to {_MOST}")
        timers = _filters.selected(self.database, options).only(*FIELDS)
        found = list(timers.order_by("due_at", "pk")[: limit + 1])
        jobs, now = found[:limit], store_for(self.database).now()
        lines = table(_HEADINGS, *(_row(job, now) for job in jobs))
        self.report(
            [document(job) for job in jobs],
            *(lines if jobs else ["No timer matches."]),
        )
        if len(found) > limit:
            self.stderr.write(f"These are the first {limit}. Add a filter, or raise --limit.")


def _row(job: TimerJob, now: datetime) -> list[object]:
    when = local_time(due(job)), from_now(clock.to_utc(due(job)) - now)
    note = job.discard_status or message_first(error_summary(job.last_error))[:120]
    state = "dismissed" if job.dismissed_at else job.state
    return [job.pk, state, job.scope, job.event, *when, job.attempts, job.queue, note]
