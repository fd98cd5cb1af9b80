from datetime import datetime
from typing import Any

from django import forms
from django.core.management.base import CommandError, CommandParser
from django.db import transaction

from ...models import TimerJob
from ...models._changes import RESCHEDULE
from .._command import ChangeCommand


class Command(ChangeCommand):
    help = "Move pending timers to another time, all or none. Nothing else about them changes."
    change = RESCHEDULE
    change_options = ("at", "by")

    def add_arguments(self, parser: CommandParser) -> None:
        super().add_arguments(parser)
        parser.add_argument(
            "--at",
            metavar="TIME",
            help='Such as "2030-01-31 09:00". It is in TIME_ZONE, unless it has an offset.',
        )
        parser.add_argument(
            "--by",
            metavar="DURATION",
            help="Such as 2h. For earlier, write --by=-2h. Under a calendar it is working time.",
        )

    def handle(self, *args: Any, **options: Any) -> None:
        at, by = options["at"], options["by"]
        if (at is None) == (by is None):
            raise CommandError("Give either --at or --by, such as --by 2h.")
        at = _moment(at) if isinstance(at, str) else at
        TimerJob.objects.using(self.database).none().reschedule(
            at=at, by=by
        )  # checks a dry run too
        # Were it stopped half way, running it again would move the first half twice.
        with transaction.atomic(self.database):
            super().handle(*args, **options | {"at": at})


def _moment(text: str) -> datetime:
    try:
        moment: datetime = forms.DateTimeField(input_formats=[]).clean(text)
    except forms.ValidationError as error:
        raise CommandError(
            f"--at cannot be {text!r}: {error.messages[0]} Write it as 2030-01-31 09:00+01:00."
        ) from error
    return moment
