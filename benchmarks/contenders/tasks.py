"""Backends of django.tasks."""

from django.db import transaction
from django_tasks_db.models import DBTaskResult

from benchmarks.work import tasks
from tests.support.processes import Command

from . import Contender
from .ours import Ours


class Backend(Contender):
    task = None

    def enqueue(self, keys):
        for key in keys:
            self.task.enqueue(key)

    def fill(self, keys):
        with transaction.atomic():
            self.enqueue(keys)


class OurTasks(Backend, Ours):
    task = tasks.on_timers
    backlog = 3500


class TasksDB(Backend):
    name = "django-tasks-db"
    task = tasks.on_tasks_db
    tables = [DBTaskResult._meta.db_table]
    backlog = 1200

    def workers(self):
        return [Command("db_worker", "--no-startup-delay", "-v0") for _ in range(2)]
