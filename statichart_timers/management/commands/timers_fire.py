from dataclasses import replace
from typing import Any

from django.core.management.base import CommandParser

from ..._cluster.process import as_firing_process, periodic_starter
from ..._worker.loop import Worker, cluster_filter
from ..._worker.seats import Seat
from .. import _filters
from .._command import TimersCommand


class Command(TimersCommand):
    help = "Deliver the timers that are due, then exit. No cluster is needed."

    def add_arguments(self, parser: CommandParser) -> None:
        super().add_arguments(parser)
        # Any other filter could fire a scope's timers out of order.
        _filters.add_filters(parser, "scope", "queue")
        parser.add_argument(
            "--forever", action="store_true", help="Keep firing until SIGTERM or Ctrl-C."
        )

    def handle(self, *args: Any, **options: Any) -> None:
        scopes, queues = (_filters.values_of(name, options) or None for name in ("scope", "queue"))
        worker = Worker(self.database, replace(cluster_filter(queues), scopes=scopes))
        with as_firing_process(worker):
            if options["forever"]:
                worker.run_forever(periodic_starter(self.database, Seat.alone()))
            else:
                with self.progress("Fired") as advance:
                    worker.fire_what_is_due(advance)
        outcomes = ", ".join(f"{count} {state}" for state, count in worker.tally.items())
        self.report(
            {"fired": worker.tally}, f"Fired: {outcomes}." if outcomes else "Nothing was fired."
        )
