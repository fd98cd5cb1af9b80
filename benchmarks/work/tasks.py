import django

from . import models

if django.VERSION >= (6,):
    from django.tasks import task
else:
    from django_tasks import task


@task
def on_tasks_db(key):
    models.work(key)


@task(backend="timers")
def on_timers(key):
    models.work(key)


@task(backend="timers", atomic=True)
def atomically(key):
    models.work(key)
