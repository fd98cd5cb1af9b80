from django.db import connection

from tests.support.sql import sql

from .ours import Ours


class Functions(Ours):
    """A backlog of one function's timers, each of which calls the service for `seconds`."""

    function = None
    seconds = 0
    delivery = "default"

    def fill(self, keys):
        """One is armed, and the rest are copies of it, which is quicker."""
        job = self.function.arm("0", after="0s", data=self.seconds, delivery=self.delivery)
        copy(job, len(keys) - 1, scope="scope || n")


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
