"""Single measurements. Each starts from empty queues, and returns one figure or a few."""

import os
import random
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil
from django.db import connection
from django.db.models import Count, Max, Min

from tests.support.sql import sql, transactions_so_far
from tests.support.waiting import wait_until

from .contenders import empty
from .work.models import Target

WARM_UP = 0.7  # seconds of a drain that are not counted
chance = random.Random(1)


def some_keys(count):
    return chance.sample(range(1, 1_000_000), count)


def targets(keys):
    empty("work_target")
    if connection.vendor == "postgresql":
        sql("INSERT INTO work_target (id, hits) SELECT unnest(%s::int[]), 0", keys)
    else:
        Target.objects.bulk_create((Target(pk=key) for key in keys), batch_size=5000)
    sql("ANALYZE work_target")
    return keys


def hits():
    return Target.objects.filter(hits__gt=0)


@contextmanager
def running(*contenders):
    with ExitStack() as stack:
        yield [stack.enter_context(each) for one in contenders for each in one.workers()]


def per_second(call, items):
    began = time.perf_counter()
    call(items)
    return len(items) / (time.perf_counter() - began)


def calls(contender, count=600):
    """Calls a second, of each kind that the contender has."""
    contender.reset()
    targets([])
    keys, handles = some_keys(count + 50), []
    contender.cancel(contender.schedule(keys[count:]))  # connections and plans
    keys = keys[:count]
    rates = {"schedule": per_second(lambda some: handles.extend(contender.schedule(some)), keys)}
    if hasattr(contender, "arm"):
        rates["pending_for"] = per_second(contender.pending_for, keys)
    rates["cancel"] = per_second(contender.cancel, handles)
    if hasattr(contender, "arm"):
        contender.arm(keys)
        rates["arm"] = per_second(contender.arm, keys)
        bulk = list(set(some_keys(10_000)) - set(keys))
        rates["schedule_many"] = per_second(contender.schedule_many, bulk)
    return rates


def drain(contender, kind="update", backlog=None, seconds=4):
    """Jobs a second, and the largest worker's memory in MB."""
    contender.reset()
    stride = 100 if kind == "noop" else 1
    count = backlog or max(contender.backlog, 100_000 if kind == "noop" else 0)
    keys = list(range(1, count + 1)) if kind == "noop" else some_keys(count)
    targets([key for key in keys if contender.loads_rows or key % stride == 0])
    contender.fill(keys, kind)
    with running(contender) as commands:
        first_ones = hits().filter(pk__in=[key for key in keys[:200] if key % stride == 0])
        wait_until(first_ones.exists, timeout=60, every=0.05)
        time.sleep(WARM_UP + seconds)
        memory = max(map(_megabytes, (p for each in commands for p in each.processes)), default=0)
    counted = hits().filter(at__gte=hits().aggregate(at=Min("at"))["at"] + WARM_UP)
    span = counted.aggregate(count=Count("*"), first=Min("at"), last=Max("at"))
    assert not Target.objects.filter(hits__gt=1).exists(), contender.name
    return {"rate": stride * (span["count"] - 1) / (span["last"] - span["first"]), "MB": memory}


def workflows(contender, count=500):
    """Whole workflows a second, from the first one's start to the last one's third step."""
    contender.reset()
    first, *keys = targets(some_keys(count + 1))
    ended = Target.objects.filter(hits__gte=3)
    with running(contender):
        time.sleep(8)  # DBOS builds its tables as it starts
        contender.start([first])
        wait_until(ended.exists, timeout=60)
        began = time.time()
        contender.start(keys)
        wait_until(lambda: ended.count() > count, timeout=300, every=0.5)
    assert not Target.objects.filter(hits__gt=3).exists(), contender.name
    return {"rate": count / (ended.aggregate(at=Max("at"))["at"] - began)}


def long_drain(contender, once_filled, minutes):
    """Jobs a second at the start and at the end of a drain that lasts for minutes."""
    contender.reset()
    contender.fill(targets(some_keys(150_000 * minutes)), "update")
    once_filled()
    with running(contender):
        time.sleep(60 * minutes)
    span = hits().aggregate(first=Min("at"), last=Max("at"))
    return {
        "first 10 s": hits().filter(at__lt=span["first"] + 10).count() / 10,
        "last 10 s": hits().filter(at__gt=span["last"] - 10).count() / 10,
    }


def _megabytes(process):
    return process.memory_info().rss / 2**20


def lateness(*contenders, per_second=10, seconds=10):
    """For each contender, the lateness of timers that are set 1 to 2 s ahead, at random moments."""
    count = int(per_second * seconds)
    keys = targets(some_keys(count * len(contenders)))
    moments = sorted(chance.uniform(0, seconds) for _ in keys)
    due = {}
    for contender in contenders:
        contender.reset()
    with running(*contenders):
        time.sleep(3)
        began = time.time()
        for index, (key, moment) in enumerate(zip(keys, moments, strict=True)):
            time.sleep(max(0, began + moment - time.time()))
            delay = round(chance.uniform(1, 2), 3)
            due[key] = time.time() + delay
            contenders[index % len(contenders)].schedule([key], delay)
        time.sleep(2.5)
        wait_until(lambda: hits().count() == len(keys), timeout=90, every=0.5)
    at = dict(Target.objects.values_list("pk", "at"))
    return [
        [at[key] - due[key] for key in keys[n :: len(contenders)]] for n in range(len(contenders))
    ]


def lateness_in_a_backlog(backlog, lone, count=10):
    """The most seconds that timers of `lone` are late, while those of `backlog` drain."""
    backlog.reset()
    keys = targets(some_keys(backlog.backlog + count))
    backlog.fill(keys[count:], "update")
    due = {}
    with running(backlog):
        wait_until(hits().filter(pk__in=keys[count : count + 200]).exists, timeout=60)
        for key in keys[:count]:
            due[key] = time.time() + 0.1
            lone.schedule([key], 0.1)
            time.sleep(0.2)
        wait_until(lambda: hits().filter(pk__in=due).count() == count, timeout=60, every=0.2)
    assert not hits().filter(pk=keys[-1]).exists(), "the backlog was too small"
    return max(at - due[key] for key, at in hits().filter(pk__in=due).values_list("pk", "at"))


def idle_transactions(contender, seconds=30):
    contender.reset()
    connection.close()  # which reports this process's own
    with running(contender):
        time.sleep(15)  # a quiet connection reports the transactions of its start 10 s late
        before = transactions_so_far()
        time.sleep(seconds)
        return (transactions_so_far() - before) / seconds


def recovery(*contenders, patience=40):
    """For each contender, the seconds from `kill -9` of a busy worker to the next try."""
    keys = targets(some_keys(len(contenders)))
    for contender, key in zip(contenders, keys, strict=True):
        contender.reset()
        contender.fill([key], "hang")
    killed_at = {}
    with running(*contenders):
        for key in keys:
            path = Path(os.environ["BENCH_FOLDER"], str(key))
            pid = wait_until(lambda path=path: path.exists() and path.read_text(), timeout=60)
            psutil.Process(int(pid)).kill()
            killed_at[key] = time.time()
        give_up_at = time.monotonic() + patience
        while hits().count() < len(keys) and time.monotonic() < give_up_at:
            time.sleep(0.2)
    at = dict(hits().values_list("pk", "at"))
    return [at[key] - killed_at[key] if key in at else None for key in keys]
