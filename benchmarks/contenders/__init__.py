"""One interface over each system that is measured."""

import os
import tempfile
from pathlib import Path

from django.core.management.color import no_style
from django.db import connection, transaction

from tests.support.processes import Command
from tests.support.waiting import wait_until

AN_HOUR = 3600


def empty(*tables):
    statements = connection.ops.sql_flush(no_style(), tables, allow_cascade=True)
    connection.ops.execute_sql_flush(statements)


class Contender:
    name = None
    tables = ()
    backlog = 6000  # about as much as it can drain in one measurement
    processes = 2

    def __init__(self, name=None, **attributes):
        vars(self).update(attributes, name=name or self.name)
        if self.processes != 2:
            self.name += f", {self.processes} processes"

    def reset(self):
        empty(*self.tables)

    def schedule(self, keys, delay=AN_HOUR, kind="update"):
        """One call and one commit for each key. Return what `cancel` needs."""
        raise NotImplementedError

    def cancel(self, handles):
        raise NotImplementedError

    def enqueue(self, keys):
        """Likewise, for work that is due at once: a task, or a workflow."""
        self.schedule(keys, 0)

    def fill(self, keys, kind="update"):
        """Store work that is due now, by any means."""
        with transaction.atomic():
            self.schedule(keys, 0, kind)

    def workers(self):
        """Start them, and return the commands that run them."""
        raise NotImplementedError

    def serving(self, function, *arguments):
        """Processes that call `function(number, *arguments)`, once all have made their imports."""
        gate = tempfile.mkdtemp(dir=os.environ["BENCH_FOLDER"])
        return [
            python(
                f"from {function.__module__} import {function.__name__} as serve\n"
                f"from {__name__} import meet\n"
                f"meet({gate!r}, {self.processes})\n"
                f"serve({number}, *{arguments})"
            )
            for number in range(self.processes)
        ]


def python(code, **options):
    """A process that runs the code, once Django is set up."""
    return Command("shell", "--no-imports", "-c", code, **options)


def meet(gate, count):
    Path(gate, str(os.getpid())).touch()
    wait_until(lambda: len(os.listdir(gate)) == count, timeout=120)
