from typing import Any

from django.core.management.base import CommandParser

from ...models import TimerJob
from .._command import TimersCommand


class Command(TimersCommand):
    help = "Begin no attempt of a delivery, in any cluster, until timers_unpause."

    def add_arguments(self, parser: CommandParser) -> None:
        super().add_arguments(parser)
        parser.add_argument("alias", help="Its key in DELIVERIES, such as default.")

    def handle(self, *args: Any, alias: str, **options: Any) -> None:
        changed = TimerJob.objects.db_manager(self.database).pause_delivery(alias)
        name = f"the delivery {alias!r}"
        self.report(
            {"delivery": alias, "changed": changed},
            f"Paused {name}. Running attempts finish, and its other timers wait."
            if changed
            else f"Nothing was changed: {name} is paused already.",
        )
