import asyncio
import time

import django
from django.core.mail import send_mail
from django.db import connection, transaction

from statichart_timers import Retry, current_timer
from tests.apps.plans.models import Entry
from tests.apps.uploads.timers import Steps

if django.VERSION >= (6,):
    from django.tasks import task
else:
    from django_tasks import task

AT_ONCE = Retry(attempts=3, backoff="0s")


@task
def echo(*args, **kwargs):
    return [args, kwargs]


@task(priority=2, queue_name="emails")
def mail(to):
    return send_mail("Hello", "", None, to)


@task
def note(key):
    Entry.objects.create(kind="note", key=key)


@task(atomic=True)
def note_atomically(key):
    note.func(key)


@task
async def anote(key):
    await asyncio.sleep(0)
    await Entry.objects.acreate(kind="note", key=key)
    return key


@task
def refuse():
    note.func("before the error")
    raise ValueError("out of stock")


@task
def leave():
    raise SystemExit(1)


@task
def as_key(key):
    return {key: 1}


@task
def in_transaction():
    return connection.in_atomic_block


@task(takes_context=True)
def look(context):
    result = context.task_result
    stored = look.get_result(result.id)
    return [context.attempt, result.id, result.status, stored.status, stored.attempts]


@task
def unstorable():
    return object()


@task(retry=AT_ONCE)
def too_much(kind):
    note.func("ran")
    return {"object": object(), "text": "x" * 2**20}[kind]


@task(retry=AT_ONCE, takes_context=True)
def third_time_lucky(context):
    if context.attempt < 3:
        raise [ConnectionError, TimeoutError][context.attempt - 1](f"try {context.attempt}")
    return current_timer().attempts


@task(retry=AT_ONCE)
def count_to(end):
    timer = current_timer()
    for number in range(timer.checkpoint or 0, end):
        with transaction.atomic():
            note.func(str(number))
            timer.save_checkpoint(number + 1)
        if number == 0:
            raise ConnectionError


@task
def steps(*given):
    note.func("began")
    return Steps().run(given)


@task(atomic=True)
def steps_atomically(*given):
    return steps.func(*given)


@task(timeout=0.2)
def hurry():
    for _ in range(3000):
        time.sleep(0.01)


@task(delivery="mail", timeout=None)
def slowly():
    pass


def undecorated():
    note.func("must never run")


renamed = task(undecorated)
