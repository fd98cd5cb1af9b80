import asyncio
import time

from asgiref.sync import sync_to_async
from django.db import connection

from statichart_timers import Retry, current_timer, timer_function
from tests.tenants.customers.models import note_schema


@timer_function(name="tidy", retry=Retry(attempts=1))
def tidy(target, event):
    if event.data == "fail":
        raise RuntimeError
    note_schema(f"tidy {getattr(target, 'note', target)}")


@tidy.on_failure
def tidy_failed(target, event, failure):
    note_schema("tidy failed")


@timer_function(atomic=False)
def linger(order, event):
    for _ in range(3):
        time.sleep(0.05)
        current_timer().save_checkpoint(None)
        note_schema(event.data)


@timer_function(atomic=False)
async def alinger(order, event):
    for _ in range(3):
        await asyncio.sleep(0.05)
        await sync_to_async(note_schema)(event.data)
    return connection.schema_name, order.timer_scope
