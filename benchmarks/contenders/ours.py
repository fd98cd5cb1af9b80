from django.db import connection

from benchmarks.work.models import work
from statichart_timers import Delivered, DeliveryBackend, SendDelayed
from statichart_timers.models import TimerJob
from tests.support.processes import Command

from . import AN_HOUR, Contender
from .q2 import Q2Schedule

timers = TimerJob.objects


class PlainDelivery(DeliveryBackend):
    def deliver(self, scope, effect):
        work(int(scope.partition(":")[2]), effect.event)
        return Delivered()


def scope(key):
    return f"work.target:{key}"


def effect(delay, kind):
    return SendDelayed(event=kind, delay_ms=int(delay * 1000), send_id="bench", ordinal=1)


class Ours(Contender):
    name = "statichart_timers"
    # Our cluster would also run whatever the last measurement of django-q2 left behind.
    tables = [TimerJob._meta.db_table, *Q2Schedule.tables]

    def __init__(self, name=None, delivery="plain", backlog=None, **database):
        self.name, self.backlog = name or self.name, backlog or self.backlog
        self.loads_rows = delivery == "batches"
        self._delivery = delivery
        self._database = database

    def schedule(self, keys, delay=AN_HOUR, kind="update"):
        for key in keys:
            timers.schedule(scope(key), effect(delay, kind), delivery=self._delivery)
        return keys

    def cancel(self, handles):
        for key in handles:
            timers.cancel(scope(key), "bench")

    def arm(self, keys):
        for key in keys:
            timers.arm(scope(key), "update", after="1h", delivery="plain")

    def pending_for(self, keys):
        for key in keys:
            timers.pending_for([scope(key)])

    def schedule_many(self, keys, delay=AN_HOUR, kind="update"):
        pairs = [(scope(key), effect(delay, kind)) for key in keys]
        timers.schedule_many(pairs, delivery="default" if kind == "hit" else self._delivery)

    def fill(self, keys, kind):
        self.schedule_many(keys, 0, kind)

    def workers(self):
        return [Command("qcluster", database=self._database)]


class OursInSeries(Ours):
    def fill(self, keys, kind):
        timers.arm_many(map(scope, keys), kind, after="0s", every="1h", delivery=self._delivery)


class OursAmongMillions(Ours):
    """In a table that holds a million pending timers and a million finished ones besides."""

    def stock(self, rows):
        payload = timers.schedule("sample", effect(0, "update")).payload
        super().reset()
        with connection.cursor() as cursor:
            # Their scopes lie all among those that are measured.
            cursor.execute(
                f"""
                INSERT INTO {self.tables[0]} (
                    scope, ordinal, send_id, event, queue, delivery, delay_ms, id_from_author,
                    kind, payload, state, created_at, due_at, run_at, finished_at)
                SELECT 'work.target:' || n / 2, 2 + n %% 2, 'other', 'other', 'timers', 'plain', 0,
                    true, 'handler', %s,
                    CASE n %% 2 WHEN 0 THEN 'scheduled' ELSE 'delivered' END, now(),
                    due, due, CASE n %% 2 WHEN 1 THEN due END
                FROM generate_series(0, %s) AS n, LATERAL (SELECT now() + interval '1 day'
                    * CASE n %% 2 WHEN 0 THEN 1 + n / 1e5 ELSE -n / 1e6 END AS due) AS timer
                """,
                [payload, 2 * rows - 1],
            )
            cursor.execute(f"VACUUM ANALYZE {self.tables[0]}")
            cursor.execute("CHECKPOINT")
        OursAmongMillions._last_stocked = timers.latest("pk").pk

    def reset(self):
        timers.filter(pk__gt=self._last_stocked).delete()
        with connection.cursor() as cursor:
            cursor.execute(f"VACUUM (INDEX_CLEANUP ON) {self.tables[0]}")
