from dataclasses import asdict
from typing import Any

from django.core.management.base import CommandError

from ..._operating.formatting import printable
from .._command import TimersCommand
from .._unserved.search import Search

_FOR_NAMES = (
    "This code cannot handle some stored names. Put the code back, rename or move what is stored "
    "with statichart_timers.operations, or cancel the timers."
)
_FOR_CHANGES = "To start what the rows' states invoke now, run timers_backfill."
_ADVICE = {
    "stuck_not_started": _FOR_CHANGES,
    "stuck_changed": _FOR_CHANGES,
    "stuck_stopped": "Run timers_retry for what failed, or call chart_retry or chart_move.",
}


class Command(TimersCommand):
    help = (
        "Name the pending timers and stored machines that this code cannot handle, and the "
        "workflows that are stuck. Exit with status 1 if there are any. Run it in a deploy, "
        "after migrate."
    )

    def handle(self, *args: Any, **options: Any) -> None:
        findings = Search(self.database).run()
        problems = findings.in_order()
        lines = [printable(str(each)) for each in problems] or ["No problem was found."]
        if findings.unchecked:
            lines.append(
                f"Pending timers that were not checked: {findings.unchecked:,}. They go to "
                "another backend than ModelDelivery, or to an on_timer() of your own."
            )
        document = {"problems": list(map(asdict, problems)), "unchecked": findings.unchecked}
        self.report(document, *lines)
        if problems:
            advice = (_ADVICE.get(each.kind, _FOR_NAMES) for each in problems)
            raise CommandError(" ".join(dict.fromkeys(advice)))
