"""django-q2's own `Schedule`, on its ORM broker."""

from datetime import timedelta

from django.db import transaction
from django.utils import timezone
from django_q.models import OrmQ, Schedule
from django_q.tasks import async_task, schedule

from tests.support.processes import Command

from . import AN_HOUR, Contender

WORK = "benchmarks.work.models.work"
TUNED = {"bulk": 50, "queue_limit": 100, "save_limit": -1, "recycle": 10**6, "log_level": "WARNING"}


class Q2Schedule(Contender):
    name = "django-q2 Schedule"
    tables = [Schedule._meta.db_table, OrmQ._meta.db_table]
    backlog = 4000

    def schedule(self, keys, delay=AN_HOUR, kind="update"):
        after = timedelta(seconds=delay)
        return [schedule(WORK, key, kind, next_run=timezone.now() + after).pk for key in keys]

    def cancel(self, handles):
        for schedule_id in handles:
            Schedule.objects.filter(pk=schedule_id).delete()

    def fill(self, keys, kind):
        """The tasks that its 30-second tick would make, so the tick itself is not counted."""
        with transaction.atomic():
            for key in keys:
                async_task(WORK, key, kind)

    def workers(self):
        stock = {"orm": "default", "workers": 2, "timeout": 90, "retry": 120}
        return [Command("qcluster", Q_CLUSTER=stock | TUNED)]
