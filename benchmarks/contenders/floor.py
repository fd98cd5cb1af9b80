"""The same work with no queue."""

from django.db import connection

from benchmarks.work.models import Target, work

from . import Contender


class Floor(Contender):
    name = "no queue"
    backlog = 10_000

    def fill(self, keys, kind="update"):
        pass

    def workers(self):
        return self.serving(work_through)

    def schedule(self, keys, delay=None, kind=None):
        """A bare INSERT through psycopg, into a table with one index."""
        for key in keys:
            self._execute("INSERT INTO work_target (id, hits) VALUES (%s, 0)", [key])
        return keys

    def cancel(self, handles):
        for key in handles:
            self._execute("UPDATE work_target SET hits = 1 WHERE id = %s", [key])

    def _execute(self, statement, params):
        connection.connection.execute(statement, params)


def work_through(half):
    for key in list(Target.objects.order_by("pk").values_list("pk", flat=True))[half::2]:
        work(key)
