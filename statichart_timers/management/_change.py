"""A command that makes one change to the timers that its filters pick."""

from typing import Any

from django.core.management.base import CommandParser

from .._operating import changes
from ..models._changes import Change
from . import _filters
from ._command import TimersCommand
from ._layout import timers_in_words


class ChangeCommand(TimersCommand):
    change: Change
    change_options: tuple[str, ...] = ()

    def add_arguments(self, parser: CommandParser) -> None:
        super().add_arguments(parser)
        _filters.add_filters(parser)
        _filters.add_safeguards(parser)

    def handle(self, *args: Any, **options: Any) -> None:
        _filters.require_filter(options, "--scope shop.order:42")
        timers = _filters.selected(self.database, options)
        participle = self.change.participle
        outcome = changes.preview(self.change, timers)
        if options["dry_run"]:
            headline = f"Dry run: {timers_in_words(outcome.changed)} would be {participle}."
        else:
            with self.progress(participle.capitalize(), outcome.changed) as advance:
                outcome = changes.apply(
                    outcome,
                    timers,
                    lambda batch: advance(batch.count()),
                    **{name: options[name] for name in self.change_options},
                )
            headline = f"{participle.capitalize()} {timers_in_words(outcome.changed)}."
        self.report(
            {"dry_run": options["dry_run"], "changed": outcome.changed, "skipped": outcome.skipped},
            headline if outcome.changed or outcome.skipped else "No timer matches.",
            *outcome.why_skipped(),
        )
