"""Backlogs that are made of copies of one timer, which is quicker than arming each."""

from django.db import connection

from tests.support.sql import sql

from .ours import Ours, timers


class Functions(Ours):
    """A backlog of one function's timers, each of which calls the service for `seconds`."""

    function = None
    seconds = 0
    delivery = "default"

    def fill(self, keys):
        job = self.function.arm("0", after="0s", data=self.seconds, delivery=self.delivery)
        copy(job, len(keys) - 1, scope="scope || n")


class OursAmongMany(Ours):
    """Beside other pending timers, whose scopes lie all among those that are measured."""

    tables = ()  # they are not to be emptied

    def stock(self, count):
        job = timers.arm("any", "other", after="1d", delivery=self.delivery)
        later = "due_at + n * interval '1 second'"
        copy(job, count, scope="'work.target:' || n", due_at=later, run_at=later)
        sql(f"VACUUM ANALYZE {job._meta.db_table}")
        sql("CHECKPOINT")
        self._last_stocked = timers.latest("pk").pk

    def reset(self):
        sql(f"DELETE FROM {timers.model._meta.db_table} WHERE id > %s", self._last_stocked)


def copy(row, count, **changed):
    """Store copies of a row. The SQL for a changed column can use `n`, which counts from 1."""
    quote, meta = connection.ops.quote_name, row._meta
    same = {each.column: quote(each.column) for each in meta.concrete_fields if each != meta.pk}
    columns = same | changed
    sql(
        f"INSERT INTO {meta.db_table} ({', '.join(map(quote, columns))}) "
        f"SELECT {', '.join(columns.values())} "
        f"FROM {meta.db_table}, generate_series(1, %s) AS n WHERE id = %s",
        *(count, row.pk),
    )
