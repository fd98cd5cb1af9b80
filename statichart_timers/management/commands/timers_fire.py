import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django.core.management.base import BaseCommand, CommandParser
from django.db import connections, router

from ..._firing.worker import Worker, cluster_reach
from ..._store import store_for
from ...models import TimerJob


class Command(BaseCommand):
    help = "Deliver the timers that are due, then exit. No cluster is needed."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument(
            "--forever", action="store_true", help="Keep firing until SIGTERM or Ctrl-C."
        )
        parser.add_argument(
            "--queue", action="append", help="Fire only this queue. Repeat it for several."
        )
        parser.add_argument(
            "--database",
            choices=tuple(connections),
            help="The database that holds the timers. Default: the router's write database.",
        )

    def handle(self, *args: Any, **options: Any) -> None:
        database = options["database"] or router.db_for_write(TimerJob)
        worker = Worker(database, cluster_reach(options["queue"]))
        with _stopped_by_signals(worker):
            if options["forever"]:
                worker.run_forever()
            else:
                # What comes due meanwhile is left, so that a busy table cannot keep us here.
                worker.drain(due_by=store_for(database).now())
        if options["verbosity"]:
            outcomes = ", ".join(f"{count} {state}" for state, count in worker.tally.items())
            self.stdout.write(f"Fired: {outcomes}." if outcomes else "Nothing was fired.")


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
