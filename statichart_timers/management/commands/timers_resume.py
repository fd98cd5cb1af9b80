from django.core.management.base import CommandParser

from ...models._changes import RESUME
from .._command import ChangeCommand


class Command(ChangeCommand):
    help = "Let suspended timers fire: at their deadline, or at once if that has passed."
    change = RESUME
    change_options = ("keep_remaining",)

    def add_arguments(self, parser: CommandParser) -> None:
        super().add_arguments(parser)
        parser.add_argument(
            "--keep-remaining",
            action="store_true",
            help="Give each timer the time that it had left when it was suspended.",
        )
