from datetime import timedelta

import django
from django.utils import timezone
from django_tasks_db.models import DBTaskResult

from benchmarks.work import models
from tests.support.processes import Command

from . import AN_HOUR, Contender

if django.VERSION >= (6,):
    from django.tasks import task
else:
    from django_tasks import task


@task
def work(key, kind):
    models.work(key, kind)


class TasksDB(Contender):
    name = "django-tasks-db"
    tables = [DBTaskResult._meta.db_table]
    backlog = 4000

    def schedule(self, keys, delay=AN_HOUR, kind="update"):
        after = timedelta(seconds=delay)
        return [work.using(run_after=timezone.now() + after).enqueue(key, kind).id for key in keys]

    def cancel(self, handles):
        """It has no cancel, so the row is deleted."""
        for task_id in handles:
            DBTaskResult.objects.filter(pk=task_id, status="READY").delete()

    def workers(self):
        return [Command("db_worker", "--no-startup-delay", "-v0") for _ in range(2)]
