"""What every timers command has: `--database`, `--json`, progress, and errors in one line."""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Any

from django.core.management.base import BaseCommand, CommandError, CommandParser
from django.db import OperationalError, ProgrammingError, connections, router

from .._core.errors import InvalidTimer
from .._operating import changes
from .._operating.formatting import printable
from .._store import clock
from ..models import TimerJob
from ..models._changes import Change
from . import _filters
from ._output import timers_in_words

_REDRAW_EVERY = 0.2


class TimersCommand(BaseCommand):
    """Pass users' text through `printable` before it goes into a line of output."""

    #: The alias that `--database` or the router names.
    database: str

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument(
            "--database",
            choices=tuple(connections),
            help="The database that holds the timers. Default: the router's write database.",
        )
        parser.add_argument("--json", action="store_true", help="Report as one JSON document.")

    def execute(self, *args: Any, **options: Any) -> Any:
        self.database = options["database"] or router.db_for_write(TimerJob)
        self._as_json, self._verbose = options["json"], options["verbosity"] > 0
        try:
            return super().execute(*args, **options)
        except InvalidTimer as error:
            raise CommandError(error) from error
        except (OperationalError, ProgrammingError) as error:  # down, or not migrated
            reason = printable(" ".join(str(error).split()))
            raise CommandError(f"Cannot use the database {self.database!r}: {reason}") from error

    def report(self, document: object, *lines: str) -> None:
        """Write `document` under `--json`, and otherwise `lines`, unless `--verbosity` is 0."""
        if self._as_json:
            self.stdout.write(json.dumps(document, indent=2, default=_instant))
        elif self._verbose:
            self.stdout.write("\n".join(lines))

    @contextmanager
    def progress(self, label: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
        """Yield a function that takes how many more are done. Only a terminal shows the count."""
        shown = self._verbose and self.stderr.isatty()
        done, next_draw = 0, 0.0

        def draw(line: str) -> None:
            self.stderr.write(f"\r\x1b[K{line}", style_func=str, ending="")
            self.stderr.flush()

        def advance(count: int) -> None:
            nonlocal done, next_draw
            done += count
            if shown and time.monotonic() >= next_draw:
                next_draw = time.monotonic() + _REDRAW_EVERY
                draw(f"{label}: {done:,}" + (f" of {total:,}" if total else ""))

        try:
            yield advance
        finally:
            if next_draw:
                draw("")


class ChangeCommand(TimersCommand):
    """Makes one change to the timers that its filters pick."""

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
        change_options = {name: options[name] for name in self.change_options}
        outcome = changes.preview(self.change, timers, **change_options)
        if not options["dry_run"]:
            with self.progress(participle.capitalize(), outcome.changed) as advance:
                outcome = changes.apply(
                    outcome, timers, lambda batch: advance(batch.count()), **change_options
                )
        counted = timers_in_words(outcome.changed - outcome.ended)
        if options["dry_run"]:
            headline = f"Dry run: {counted} would be {participle}."
        else:
            headline = f"{participle.capitalize()} {counted}."
        self.report(
            {"dry_run": options["dry_run"], "changed": outcome.changed, "skipped": outcome.skipped},
            headline if outcome.changed or outcome.skipped else "No timer matches.",
            *outcome.remarks(),
        )


def _instant(moment: datetime) -> str:
    return clock.to_utc(moment).isoformat()
