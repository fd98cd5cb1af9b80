"""Short ways to store and fire timers."""

import threading
from concurrent.futures import Future
from io import StringIO

from django.core.management import call_command
from django.db import connections

from statichart_timers import SendDelayed
from statichart_timers.models import TimerJob
from tests.apps.core.models import Effect

from .sql import sql
from .waiting import wait_until


def effect(**changes):
    return SendDelayed(**{"event": "tick", "delay_ms": 0, "send_id": "t", "ordinal": 1, **changes})


def scripted(scope="s", *steps, delivery="script", **changes):
    """Schedule a timer whose delivery follows `steps`: see `ScriptDelivery`."""
    return TimerJob.objects.schedule(scope, effect(data=list(steps), **changes), delivery=delivery)


def deliveries(**script):
    """STATICHART_TIMERS, with these keys on the scripted delivery."""
    return {
        "DELIVERIES": {"script": {"BACKEND": "tests.apps.core.script.ScriptDelivery", **script}}
    }


def fire(*arguments):
    """Deliver what is due, in this process."""
    call_command("timers_fire", *arguments, stdout=(output := StringIO()))
    return output.getvalue()


def fresh(job):
    return TimerJob.objects.using(job._state.db).get(pk=job.pk)


def wait_for_state(job, state, timeout=30):
    return wait_until(lambda: (now := fresh(job)).state == state and now, timeout)


def in_thread(function, *arguments):
    """Call it on a connection of its own, and return a future."""
    future = Future()

    def run():
        try:
            try:
                result = function(*arguments)
            finally:
                connections.close_all()
        except BaseException as error:
            future.set_exception(error)
        else:
            future.set_result(result)

    threading.Thread(target=run, daemon=True).start()
    return future


def together(count, function):
    """Call `function(index)` on `count` connections at the same moment."""
    barrier = threading.Barrier(count)

    def run(index):
        connections["default"].ensure_connection()
        barrier.wait(30)
        return function(index)

    return [future.result(120) for future in [in_thread(run, index) for index in range(count)]]


def wait_for_lock_waiter():
    """Until some connection to PostgreSQL is waiting for a lock."""
    wait_until(lambda: sql("SELECT 1 FROM pg_locks WHERE NOT granted"))


def effects():
    """The ids of the scripted timers whose writes have landed, in order."""
    return list(Effect.objects.order_by("pk").values_list("job_id", flat=True))
