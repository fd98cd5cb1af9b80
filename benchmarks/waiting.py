"""Long functions that wait for another service, limits, and slow work beside quick timers."""

import asyncio
import os
import time
from pathlib import Path
from statistics import median

import uvloop
from django.db import transaction
from pgqueuer import PgQueuer
from procrastinate.contrib.django import app

from statichart_timers import timer_function
from statichart_timers.models import TimerJob
from tests.long_work.notes import most_in_a_window
from tests.support.processes import Command
from tests.support.sql import sql
from tests.support.waiting import wait_until

from . import measures
from .contenders import function
from .contenders.ours import Ours
from .contenders.pgqueuer import PGQueuer, connect
from .contenders.procrastinate import Procrastinate

WAIT = 0.2
AT_ONCE = 200  # in each of two processes


def _notes():
    return Path(os.environ["BENCH_FOLDER"], "starts")


def _note():
    with _notes().open("a") as notes:
        print(time.monotonic(), file=notes)


async def _await_service():
    _note()
    await asyncio.sleep(WAIT)


@timer_function(atomic=False)
async def awaits(key, event):
    await _await_service()


@timer_function(atomic=False, timeout="1h")
def waits(key, event):
    _note()
    time.sleep(event.data)


@timer_function
def blocks(key, event):
    _note()
    time.sleep(event.data)


awaits_in_procrastinate = app.task(name="awaits")(_await_service)


def serve_pgqueuer():
    async def main():
        queuer = PgQueuer(await connect())

        @queuer.entrypoint("work")
        async def handle(job):
            await _await_service()

        await queuer.run(batch_size=AT_ONCE // 2, max_concurrent_tasks=AT_ONCE)

    uvloop.run(main())


class Functions(Ours):
    """A backlog of one function's timers."""

    def __init__(self, name, timer_function, backlog, **options):
        super().__init__(name, backlog=backlog)
        self._function, self._options = timer_function, options

    def fill(self, keys, kind):
        """One is armed, and the rest are copies of it, which is quicker."""
        job = self._function.arm("0", after="0s", **self._options)
        same = (
            "ordinal, send_id, event, queue, delivery, timeout, delay_ms, id_from_author, kind, "
            "runner, payload, created_at, due_at, run_at"
        )
        sql(
            f"INSERT INTO {self.tables[0]} (scope, {same}) SELECT scope || n, {same} "
            f"FROM {self.tables[0]}, generate_series(2, %s) AS n WHERE id = %s",
            *(len(keys), job.pk),
        )


class AwaitingPGQueuer(PGQueuer):
    backlog = 20_000

    def workers(self):
        return [function(f"{__name__}.serve_pgqueuer") for _ in range(2)]


class AwaitingProcrastinate(Procrastinate):
    backlog = 10_000

    def fill(self, keys, kind):
        awaits_in_procrastinate.batch_defer(*({} for _ in keys))

    def workers(self):
        return [Command("procrastinate", "worker", f"--concurrency={AT_ONCE}") for _ in range(2)]


def _fill(contender):
    contender.reset()
    _notes().unlink(missing_ok=True)
    contender.fill(list(range(contender.backlog)), "wait")


def _starts():
    return sorted(map(float, _notes().read_text().split()))


def rate(contender, seconds=4):
    """Calls that start in a second, after a warm-up, and the most in any one second."""
    _fill(contender)
    with measures.running(contender):
        wait_until(_notes().exists, timeout=60)
        time.sleep(1 + seconds + 1.2)
    starts = _starts()
    assert len(starts) < contender.backlog, "the backlog was too small"
    # From one start to another, so that calls which come in waves are counted fairly.
    first = next(n for n, at in enumerate(starts) if at >= starts[0] + 1)
    last = next(n for n, at in enumerate(starts) if at >= starts[first] + seconds)
    per_second = (last - first) / (starts[last] - starts[first])
    return {"rate": per_second, "most in a second": most_in_a_window(starts, 1)}


def lateness_beside(contender, count=25):
    """Of quick timers that are set 0.3 s ahead, while the contender's backlog is worked on."""
    quick, due = Ours(), {}
    keys = measures.targets(measures.some_keys(count))
    _fill(contender) if contender else quick.reset()
    with measures.running(quick):
        time.sleep(2.5)
        for key in keys:
            with transaction.atomic():
                quick.schedule([key], 0.3)
                due[key] = TimerJob.objects.latest("pk").due_at.timestamp()
            time.sleep(0.11)
        wait_until(lambda: measures.hits().count() == count, timeout=60, every=0.2)
    late = [(at - due[key]) * 1000 for key, at in measures.hits().values_list("pk", "at")]
    return {"p50 ms": median(late), "most ms": max(late)}


def memory(count=100_000):
    """The largest timer process, in MB, after a tenth of so many long functions and after all."""
    _fill(contender := Functions("", awaits, count))
    with measures.running(contender) as [cluster]:
        figures = {}
        for share in 0.1, 1:
            wait_until(
                lambda n=share * count: _notes().exists() and len(_starts()) >= n,
                timeout=600,
                every=1,
            )
            rss = max(each.memory_info().rss for each in cluster.processes)
            figures[f"MB after {share * count:,.0f}"] = rss / 2**20
    return figures
