"""Calls on many timers, and calls in a scope that has many."""

import time
import tracemalloc

from django.db import transaction

from statichart_timers import SendDelayed
from statichart_timers.models import TimerJob
from tests.support.sql import sql

from .contenders import empty
from .work.models import Target

timers = TimerJob.objects


def _rows(count):
    empty("work_target", TimerJob._meta.db_table)
    sql("INSERT INTO work_target (id, hits) SELECT generate_series(1, %s), 0", count)
    sql("ANALYZE work_target")
    return Target.objects.all()


def _seconds(call, *arguments, **options):
    began = time.perf_counter()
    call(*arguments, **options)
    return time.perf_counter() - began


def bulk_rates(count=100_000):
    rows = _rows(count)
    return {
        "arm/s": count / _seconds(timers.arm_many, rows, "hit", after="1h"),
        "cancel/s": count / _seconds(timers.cancel_many, rows, "hit"),
    }


def loop_rates(count=3000, *, one_transaction=False):
    rows = _rows(count)

    def loop(call):
        for row in rows.iterator():
            call(row)

    loop = transaction.atomic(loop) if one_transaction else loop
    return {
        "arm/s": count / _seconds(loop, lambda row: row.timers.arm("hit", after="1h")),
        "cancel/s": count / _seconds(loop, lambda row: row.timers.cancel("hit")),
    }


def bulk_memory(count):
    """The most that Python has allocated at once, during both calls."""
    rows = _rows(count)
    tracemalloc.start()
    assert timers.arm_many(rows, "hit", after="1h") == timers.cancel_many(rows, "hit") == count
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return {"MB": peak / 2**20}


def calls_in_a_scope(others):
    """Milliseconds a call, where the scope has so many other timers, half of them finished."""
    row = _rows(1).get()
    timers.schedule_many(
        (row.timer_scope, SendDelayed(event="e", delay_ms=10**9, send_id=f"s{n}", ordinal=n))
        for n in range(1, others + 1)
    )
    timers.filter(ordinal__lte=others // 2).update(
        state="delivered", finished_at="2100-01-01 00:00Z"
    )
    sql(f"VACUUM ANALYZE {TimerJob._meta.db_table}")
    calls = {
        "arm(once=True)": lambda send_id: row.timers.arm(send_id, after="1h", once=True),
        "arm": lambda send_id: row.timers.arm(send_id, after="1h"),
        "due_at": row.timers.due_at,
        "remaining": row.timers.remaining,
        "reschedule": lambda send_id: row.timers.reschedule(send_id, by="1h"),
        "suspend": row.timers.suspend,
        "resume": row.timers.resume,
        "cancel": row.timers.cancel,
    }
    return {
        name: 1000 * sum(_seconds(call, f"t{n}") for n in range(100)) / 100
        for name, call in calls.items()
    }
