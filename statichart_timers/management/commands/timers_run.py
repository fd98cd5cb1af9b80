from typing import Any

from django.core.management.base import CommandError, CommandParser

from ..._operating.formatting import printable
from ..._tasks.periodic import declared
from ...models import TimerJob
from .._command import TimersCommand


class Command(TimersCommand):
    help = "Have a periodic job run once more, now. Its next regular run stays as it is."

    def add_arguments(self, parser: CommandParser) -> None:
        super().add_arguments(parser)
        parser.add_argument("name", help="The job's dotted path, or its name= if it has one.")

    def handle(self, *args: Any, name: str, **options: Any) -> None:
        if self.database != TimerJob.objects.db:
            raise CommandError(f"Periodic jobs are on the database {TimerJob.objects.db!r}.")
        if name not in declared():
            raise CommandError(
                f"There is no periodic job {name!r}. There are: {sorted(declared())}"
            )
        timer = declared()[name].run_now()
        self.report({"id": timer.pk}, f"{printable(name)} is due now, as timer {timer.pk}.")
