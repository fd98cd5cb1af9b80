from typing import Any

from django.core.management.base import CommandError, CommandParser

from ..._core.limits import checked_int
from ..._operating.diagnosis import diagnose
from ..._operating.facts import Shown, facts, is_past_its_error, moments, result
from ..._operating.formatting import from_now, local_time, printable_lines
from ..._operating.search import as_uuid, id_of_idempotency_key
from ..._operating.times import for_display, offset
from ...models import TimerJob
from .._command import TimersCommand
from .._output import document, table


class Command(TimersCommand):
    help = "Show one timer, and say what it waits for or how it ended. Its payload is not shown."

    def add_arguments(self, parser: CommandParser) -> None:
        super().add_arguments(parser)
        parser.add_argument("timer", help="Its id, or its idempotency key.")

    def handle(self, *args: Any, **options: Any) -> None:
        job = self._find(str(options["timer"]).strip())
        diagnosis = " ".join(diagnose(job))
        traceback = printable_lines(job.last_error.rstrip())
        times = [
            (label, f"{local_time(moment)}, {from_now(offset(job, moment))}")
            for label, moment in moments(job)
        ]
        returned = result(job)
        heading = "The error of an earlier attempt:" if is_past_its_error(job) else "Last error:"
        self.report(
            {
                **document(job),
                "idempotency_key": job.idempotency_key,
                "diagnosis": diagnosis,
                "progress": job.progress,
                "result": (returned and returned.text) or None,
            },
            f"Timer {job.pk} is {job.state}.",
            diagnosis,
            "",
            *table(("scope", job.scope), *facts(job), *times),
            *(_result_lines(returned) if returned else []),
            *(["", heading, traceback] if traceback else []),
        )

    def _find(self, given: str) -> TimerJob:
        timers, number = TimerJob.objects.using(self.database), given.removeprefix("#")
        if key := as_uuid(given):
            pk = id_of_idempotency_key(timers.order_by("-pk"), key)
        elif number.isascii() and number.isdigit():
            pk = checked_int("timer", int(number[:20]), 1, 2**63 - 1, "a timer's id")
        else:
            raise CommandError(
                f"{given!r} is neither a timer's id nor an idempotency key. "
                "To find the timers of a scope, use timers_list --scope."
            )
        if pk is None or (job := for_display(timers).filter(pk=pk).first()) is None:
            raise CommandError(
                f"There is no timer {given}. Finished ones are pruned after a while."
            )
        return job


def _result_lines(returned: Shown) -> list[str]:
    if returned.problem:
        return ["", f"The result cannot be shown: {returned.problem}"]
    return ["", "The start of the result:" if returned.is_cut else "Result:", returned.text]
