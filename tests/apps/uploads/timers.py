"""Long functions. Each takes the steps in its data: see `ScriptDelivery`."""

import asyncio
import os
import time

from asgiref.sync import sync_to_async
from django.db import connection, transaction
from django_q.tasks import async_task

from statichart_timers import Retry, TimerCancelled, current_timer, timer_function
from tests.apps.plans.models import CardDeclined, Entry, Script

from .models import Chunk

AT_ONCE = Retry(attempts=3, backoff="0s", give_up_on=CardDeclined)


class Steps(Script):
    def once(self, path, name, *arguments):
        """In the first process that gets here, whatever the count of attempts says."""
        try:
            os.close(os.open(path, os.O_CREAT | os.O_EXCL))
        except FileExistsError:
            return None
        return getattr(self, name)(*arguments)

    def in_transaction(self):
        return connection.in_atomic_block

    def after_a_sync_task(self):
        async_task("math.floor", 1, sync=True)
        time.sleep(60)

    def leave_atomic_open(self):
        transaction.atomic().__enter__()
        connection.close()

    def unstorable(self):
        return object()


@timer_function(atomic=False, retry=AT_ONCE, timeout="2h")
def load(upload, event):
    """`data` has steps for some places: "before 1", "after 1" (its checkpoint) or "between 1"."""
    timer, steps = current_timer(), event.data or {}
    try:
        for number in range(timer.checkpoint or 0, upload.chunks):
            with transaction.atomic():
                Chunk.objects.create(upload=upload, number=number)
                Steps().run(steps.get(f"before {number}", []))
                timer.save_checkpoint(number + 1, progress=(number + 1) / upload.chunks)
                Steps().run(steps.get(f"after {number}", []))
            Steps().run(steps.get(f"between {number}", steps.get("between", [])))
    except TimerCancelled:
        Entry.objects.create(kind="cleaned up", key=str(upload.pk))
        raise
    return {"chunks": upload.chunks}


@load.on_failure
def load_failed(upload, event, failure):
    Entry.objects.create(kind="gave up", key=failure.error_type, detail=current_timer().runner)


@timer_function(atomic=False, retry=AT_ONCE, timeout="2h")
async def aload(upload, event):
    timer = current_timer()
    while (number := timer.checkpoint or 0) < upload.chunks:
        await Chunk.objects.acreate(upload=upload, number=number)
        await timer.asave_checkpoint(number + 1)
        await asyncio.sleep(event.data or 0)
    return timer.pk


@timer_function(atomic=False, retry=AT_ONCE)
def work(target, event):
    return Steps().run(event.data or [])


@timer_function(retry=AT_ONCE)
def work_atomically(target, event):
    return Steps().run(event.data or [])


@timer_function(atomic=False, timeout=1, retry=Retry(attempts=1))
def hurry(target, event):
    return Steps().run(event.data)


@timer_function(atomic=False, timeout=1, retry=Retry(attempts=1))
async def ahurry(target, event):
    time.sleep(60) if event.data == "blocking" else await asyncio.sleep(60)


@timer_function(atomic=False, timeout="2h", retry=Retry(attempts=1))
async def ablock(target, event):
    await asyncio.sleep(0.3)
    time.sleep(60)


@timer_function(atomic=False)
async def apoll(target, event):
    await sync_to_async(apoll.arm)(target, after="1h")
    await asyncio.sleep(2.5)


def note(path, what):
    with open(path, "a") as notes:
        print(what, current_timer().pk, os.getpid(), time.monotonic(), file=notes)


def call_gateway(target, event):
    """It notes its start and its end in a file. Some calls fail at first."""
    path, seconds = event.data
    note(path, "start")
    time.sleep(seconds)
    note(path, "end")
    if current_timer().pk % 7 == 0 and current_timer().attempts == 1:
        raise ConnectionError


async def acall_gateway(target, event):
    path, seconds = event.data
    note(path, "start")
    await asyncio.sleep(seconds)
    note(path, "end")


GATEWAY_CALLS = [
    timer_function(name="atomic call", delivery="gateway", retry=AT_ONCE)(call_gateway),
    timer_function(name="long call", delivery="gateway", retry=AT_ONCE, atomic=False)(call_gateway),
    timer_function(name="async call", delivery="gateway", atomic=False)(acall_gateway),
]
