from dataclasses import asdict
from typing import Any

from django.core.management.base import CommandError

from ..._operating.formatting import printable
from .._command import TimersCommand
from .._unserved.search import Search


class Command(TimersCommand):
    help = (
        "Name the pending timers and stored machines that this code cannot handle, and exit "
        "with status 1 if there are any. Run it in a deploy, after migrate."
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
            raise CommandError(
                "This code cannot handle some stored names. Put the code back, rename what is "
                "stored with statichart_timers.operations, or cancel the timers."
            )
