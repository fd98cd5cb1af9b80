from dataclasses import asdict
from typing import Any

from django.apps import apps
from django.core.management.base import CommandError, CommandParser
from django.utils.module_loading import import_string

from ..._operating.formatting import printable
from .. import _filters
from .._command import TimersCommand
from .._output import table, timers_in_words

_MAX_CHUNK = 10_000


class Command(TimersCommand):
    help = (
        "Arm the timed transitions of TimedFSM rows that are older than their timer, or came from "
        "raw SQL or a fixture, and start the invocations that the active states of ChartModel "
        "rows lack. A second run adds nothing, however much later."
    )

    def add_arguments(self, parser: CommandParser) -> None:
        super().add_arguments(parser)
        parser.add_argument(
            "models", nargs="*", metavar="MODEL", help="A model, such as shop.Invoice, or an app."
        )
        _filters.add_filters(parser, "event")
        _filters.add_safeguards(parser)
        parser.add_argument(
            "--since-field",
            metavar="FIELD",
            help="Count each delay from this DateTimeField, and not from now. "
            "Where it is empty, the delay counts from now.",
        )
        parser.add_argument(
            "--chunk-size",
            type=int,
            default=200,
            metavar="ROWS",
            help="How many rows are locked and armed in one transaction. Default: 200.",
        )

    def handle(self, *args: Any, **options: Any) -> None:
        if not 1 <= options["chunk_size"] <= _MAX_CHUNK:
            raise CommandError(
                f"--chunk-size must be from 1 to {_MAX_CHUNK}, not {options['chunk_size']}."
            )
        backfills = self._plan(options)
        for each in backfills:
            with self.progress(each.model._meta.label, each.rows.count()) as advance:
                each.run(options["chunk_size"], advance)
        results: list[dict[str, Any]] = [
            {"model": each.model._meta.label, "event": event, **asdict(counts)}
            for each in backfills
            for event, counts in each.counts.items()
        ]
        armed, dry_run = sum(each["armed"] for each in results), options["dry_run"]
        count = timers_in_words(armed)
        self.report(
            {"dry_run": dry_run, "armed": armed, "transitions": results},
            f"Dry run: {count} would be armed." if dry_run else f"Armed {count}.",
            *table(
                [key.replace("_", " ") for key in results[0]],
                *(list(each.values()) for each in results),
            ),
        )
        if refused := sum(each["refused"] for each in results):
            raise CommandError(
                f"{timers_in_words(refused)} cannot be armed. Fix those rows, and run this again."
            )

    def _plan(self, options: dict[str, Any]) -> list[Any]:
        """Every argument is checked before the first row is armed."""
        events, since = _filters.values_of("event", options), options["since_field"]
        if not (options["models"] or events or options["all"]):
            raise CommandError(
                "No model was given, so nothing was changed. Give one, such as shop.Invoice, or "
                "--all. --dry-run shows what would happen."
            )
        models: list[Any] = apps.get_models()
        declared = {
            model: names
            for model in models
            if getattr(model, "_timer_backfill", "") and not model._meta.proxy
            if (names := import_string(model._timer_backfill).events_of(model))
        }
        declared = {model: declared[model] for model in _chosen(list(declared), options["models"])}
        known = sorted({name for names in declared.values() for name in names})
        if unknown := [event for event in events if event not in known]:
            raise CommandError(
                f"--event {unknown[0]!r} is not a timed transition. These are: {known}."
            )
        return [
            import_string(model._timer_backfill)(
                model,
                wanted,
                timers_database=self.database,
                since_field=since,
                dry_run=options["dry_run"],
                on_refusal=lambda reason: self.stderr.write(printable(reason)),
            )
            for model, names in declared.items()
            if (wanted := [name for name in names if not events or name in events])
        ]


def _chosen(timed: list[Any], labels: list[str]) -> list[Any]:
    """A model stands for its children too, and a proxy for its concrete model."""
    if not timed:
        raise CommandError("There is no ChartModel, and no TimedFSM model has a timed transition.")
    chosen = [] if labels else timed
    for label in labels:
        named = tuple(
            model._meta.concrete_model or model
            for model in apps.get_models()
            if label.strip().lower() in (model._meta.label_lower, model._meta.app_label.lower())
        )
        if not (found := [model for model in timed if issubclass(model, named)]):
            raise CommandError(
                f"{label!r} names no TimedFSM model with a timed transition, and no ChartModel. "
                f"These are: {', '.join(model._meta.label for model in timed)}."
            )
        chosen += found
    return chosen
