import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from django.core.management.base import CommandParser

from ..._cluster.telemetry import use_error_reporter
from ..._store import store_for
from ..._worker.loop import Worker, cluster_filter
from .. import _filters
from .._command import TimersCommand

_SPELL = 1.0  # seconds of firing between two reports of progress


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
        use_error_reporter()
        with _stopped_by_signals(worker):
            if options["forever"]:
                worker.run_forever()
            else:
                self._fire_what_is_due(worker)
        worker.repeated_errors.log_counts()
        outcomes = ", ".join(f"{count} {state}" for state, count in worker.tally.items())
        self.report(
            {"fired": worker.tally}, f"Fired: {outcomes}." if outcomes else "Nothing was fired."
        )

    def _fire_what_is_due(self, worker: Worker) -> None:
        # What comes due meanwhile is left, so that a busy table cannot keep us here.
        due_by = store_for(self.database).now()
        with self.progress("Fired") as advance:
            while True:
                began, before = time.monotonic(), worker.tally.total()
                worker.drain(_SPELL, due_by=due_by)
                if time.monotonic() < began + _SPELL:
                    return
                advance(worker.tally.total() - before)


@contextmanager
def _stopped_by_signals(worker: Worker) -> Iterator[None]:
    """Let the running delivery finish."""
    in_main_thread = threading.current_thread() is threading.main_thread()
    previous = {
        number: signal.signal(number, lambda *_: worker.stop())
        for number in (signal.SIGINT, signal.SIGTERM)
        if in_main_thread
    }
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
