"""One interface over each system that is measured."""

from django.core.management.color import no_style
from django.db import connection, transaction

from tests.support.processes import Command

AN_HOUR = 3600


def empty(*tables):
    statements = connection.ops.sql_flush(no_style(), tables, allow_cascade=True)
    connection.ops.execute_sql_flush(statements)


class Contender:
    name = None
    tables = ()
    backlog = 10_000  # more than it drains in one measurement
    loads_rows = False  # so each job needs its row, even to do nothing

    def reset(self):
        empty(*self.tables)

    def schedule(self, keys, delay=AN_HOUR, kind="update"):
        """One call and one commit for each key. Return what `cancel` needs."""
        raise NotImplementedError

    def cancel(self, handles):
        raise NotImplementedError

    def fill(self, keys, kind):
        """Store work that is due now, by any means."""
        with transaction.atomic():
            self.schedule(keys, 0, kind)

    def workers(self):
        """Start two, and return the commands that run them."""
        raise NotImplementedError


def function(path, *arguments):
    """A process that calls a function, once Django is set up."""
    module, _, name = path.rpartition(".")
    return Command(
        "shell", "--no-imports", "-c", f"from {module} import {name}; {name}(*{arguments})"
    )
