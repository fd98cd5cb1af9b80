"""Single measurements. Each starts from empty queues, and returns its figures by name."""

import os
import random
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from statistics import median, quantiles

import psutil
from django.db.models import Count, Max, Min

from tests.long_work.notes import most_in_a_window
from tests.support.sql import sql
from tests.support.waiting import wait_until

from . import databases
from .contenders import empty
from .contenders.release import Release
from .work import service
from .work.models import STEPS, Target

WARM_UP = 0.7  # seconds of a drain that are not counted
DRAIN = 2  # seconds that are
chance = random.Random(1)
scale = 1  # of sizes and durations


def scaled(count, least=1):
    return max(least, int(count * scale))


def some_keys(count):
    return chance.sample(range(1, 1_000_000), count)


def targets(keys):
    empty("work_target")
    sql("INSERT INTO work_target (id, hits) SELECT unnest(%s::int[]), 0", keys)
    sql("ANALYZE work_target")
    return keys


def hits(times=1):
    return Target.objects.filter(hits__gte=times)


def fill(contender, keys):
    contender.fill(keys)
    for table in contender.tables:
        sql(f"ANALYZE {table}")


@contextmanager
def running(*contenders):
    """Gives a function that lists their processes."""
    with ExitStack() as stack:
        commands = [stack.enter_context(each) for one in contenders for each in one.workers()]
        try:
            yield lambda: [process for each in commands for process in each.processes]
        except Exception as error:
            error.add_note("\n".join(each.log[-2000:] for each in commands))
            raise


class Cost:
    """CPU time from now on, of the workers and of PostgreSQL. It says where the time goes."""

    def __init__(self, workers):
        server = psutil.Process(sql("SELECT pg_backend_pid()")[0][0]).parent()
        self._groups = {"workers": workers, "server": server.children}
        self._before = self._seconds()
        self.began = time.time()

    def stop(self):
        self.ended, self._after = time.time(), self._seconds()

    def for_each_of(self, count):
        return {
            f"ms of CPU, {group}": 1000
            * sum(seconds - self._before[group].get(pid, 0) for pid, seconds in after.items())
            / max(count, 1)
            for group, after in self._after.items()
        }

    def _seconds(self):
        seconds = {group: {} for group in self._groups}
        for group, processes in self._groups.items():
            for process in processes():
                with suppress(psutil.NoSuchProcess):
                    seconds[group][process.pid] = sum(process.cpu_times()[:2])
        return seconds


def per_second(call, items):
    began = time.perf_counter()
    call(items)
    return len(items) / (time.perf_counter() - began)


def calls(contender):
    contender.reset()
    targets([])
    keys, handles = some_keys(scaled(400, least=50) + 30), []
    contender.cancel(contender.schedule(keys[:30]))  # connections and plans
    return {
        "schedule/s": per_second(lambda some: handles.extend(contender.schedule(some)), keys[30:]),
        "cancel/s": per_second(contender.cancel, handles),
    }


def enqueues(contender):
    contender.reset()
    contender.enqueue(range(30))  # connections and plans
    return {"/s": per_second(contender.enqueue, range(scaled(250, least=50)))}


def drain(contender):
    seconds, count = max(0.4, DRAIN * scale), int(contender.backlog * (0.3 + 0.7 * scale))
    if isinstance(contender, Release):
        return {"/s": contender.measure(f"drain(Ours(), 'update', {count}, {seconds})['rate']")}
    contender.reset()
    fill(contender, keys := targets(some_keys(count)))
    with running(contender) as processes:
        first_ones = hits().filter(pk__in=[*keys[:100], min(keys)])
        wait_until(first_ones.exists, timeout=60, every=0.05)
        time.sleep(WARM_UP)
        cost = Cost(processes)
        time.sleep(seconds)
        cost.stop()
    assert not hits(2).exists(), "A job ran twice."
    # Up to the last job's end, in case the backlog ran out.
    counted = hits().filter(at__range=(cost.began, cost.ended))
    span = counted.aggregate(count=Count("*"), first=Min("at"), last=Max("at"))
    assert span["count"] > 1, "The backlog was too small."
    # Jobs that share an UPDATE share a time. Those of the first ran before the span began.
    done = counted.filter(at__gt=span["first"]).count()
    return {"/s": done / (span["last"] - span["first"])} | cost.for_each_of(span["count"])


def percentiles(seconds):
    cuts = quantiles(seconds, n=100, method="inclusive")
    return {"p50 ms": cuts[49] * 1000, "p99 ms": cuts[98] * 1000}


def lateness(contender, seconds=10, beside=None):
    """Of 20 timers a second, set 1 to 2 s ahead, while the backlog of `beside` is worked on."""
    seconds = max(1, seconds * scale)
    if isinstance(contender, Release):
        [late] = contender.measure(f"lateness(Ours(), per_second=20, seconds={seconds})")
        return percentiles(late)

    def schedule(key):
        due = time.time() + (delay := round(chance.uniform(1, 2), 3))
        contender.schedule([key], delay)
        return due

    contender.reset()
    if beside:
        fill(beside, range(scaled(beside.backlog, least=100)))
    return _waits(contender, schedule, seconds)


def start_times(contender, seconds):
    """From the commit of each of 20 tasks a second to its update."""

    def enqueue(key):
        contender.enqueue([key])
        return time.time()

    contender.reset()
    return _waits(contender, enqueue, max(1, seconds * scale))


def _waits(contender, submit, seconds):
    """`submit` is called at random moments, and returns when its job is due."""
    first, *keys = targets(some_keys(int(20 * seconds) + 1))
    moments, due = sorted(chance.uniform(0, seconds) for _ in keys), {}
    contender.enqueue([first])
    with running(contender):
        wait_until(hits().exists, timeout=60, every=0.1)
        time.sleep(0.5)  # for its other processes to start
        began = time.time()
        for key, moment in zip(keys, moments, strict=True):
            time.sleep(max(0, began + moment - time.time()))
            due[key] = submit(key)
        wait_until(lambda: hits().count() > len(keys), timeout=60, every=0.3)
    return percentiles(
        [at - due[key] for key, at in hits().exclude(pk=first).values_list("pk", "at")]
    )


def idle_transactions(contenders):
    """All at once. `contenders` has each by the name of its own database."""

    def so_far():
        return dict(sql("SELECT datname, xact_commit + xact_rollback FROM pg_stat_database"))

    with ExitStack() as stack:
        for name, contender in contenders.items():
            with databases.using({"NAME": name}):
                stack.enter_context(running(contender))
        time.sleep(16)  # a quiet connection reports the transactions of its start 10 s late
        before = so_far()
        time.sleep(seconds := max(3, 15 * scale))
        after = so_far()
    return {each.name: (after[name] - before[name]) / seconds for name, each in contenders.items()}


def recovery(contender):
    """From `kill -9` of a busy worker to the end of the next try."""
    contender.reset()
    contender.fill(keys := targets(some_keys(1)), "hang")
    path = Path(os.environ["BENCH_FOLDER"], str(keys[0]))
    with running(contender):
        pid = wait_until(lambda: path.exists() and path.read_text(), timeout=60)
        psutil.Process(int(pid)).kill()
        killed_at = time.time()
        return {"s": wait_until(hits().first, timeout=60, every=0.1).at - killed_at}


def _fill_for_the_service(contender, count):
    contender.reset()
    service.notes().unlink(missing_ok=True)
    fill(contender, range(count))


def service_calls(contender):
    """Calls that start in a second, after a warm-up, and the most in any one second."""
    seconds = max(1, 3 * scale)
    _fill_for_the_service(contender, contender.backlog)
    with running(contender) as processes:
        wait_until(service.notes().exists, timeout=60)
        time.sleep(1)
        cost = Cost(processes)
        time.sleep(seconds + 1.2)
        cost.stop()
    starts = service.starts()
    assert len(starts) < contender.backlog, "The backlog was too small."
    # From the first call of one wave to that of another, if they come in waves.
    first = next(n for n, at in enumerate(starts) if at >= starts[0] + 1)
    last = next(n for n, at in enumerate(starts) if at >= starts[first] + seconds)
    rate = (last - first) / (starts[last] - starts[first])
    figures = {"/s": rate, "most in a second": most_in_a_window(starts, 1)}
    return figures | cost.for_each_of(rate * (cost.ended - cost.began))


def megabytes(processes):
    """Of the largest."""
    return max(each.memory_info().rss for each in processes()) / 2**20


def memory(contender):
    """After a tenth of its backlog, and after all of it."""
    _fill_for_the_service(contender, count := scaled(contender.backlog))
    figures, started = {}, 0
    service.notes().touch()
    with running(contender) as processes, service.notes().open() as notes:

        def have_started(share):
            nonlocal started
            started += notes.read().count("\n")
            return started >= share * count

        for column, share in ("MB after a tenth", 0.1), ("MB after all", 1):
            wait_until(lambda share=share: have_started(share), timeout=600, every=0.2)
            figures[column] = megabytes(processes)
            figures.setdefault("pids", {each.pid for each in processes()})
        # A process that was replaced would hide a leak.
        figures["processes replaced"] = len(figures.pop("pids") - {p.pid for p in processes()})
    return figures


def workflows(contender):
    """Whole workflows a second, from the first start to the last update. Then lone ones."""
    warm, lone = 5 * contender.processes, scaled(10, least=3) if contender.processes == 2 else 0
    count = scaled(contender.backlog // 20, least=10)
    contender.reset()
    keys = targets(some_keys(warm + count + lone))

    def run(some, every):
        began, ended = time.time(), hits(STEPS).filter(pk__in=some)
        contender.enqueue(some)
        wait_until(lambda: ended.count() == len(some), timeout=120, every=every)
        return ended.aggregate(at=Max("at"))["at"] - began

    with running(contender) as processes:
        run(keys[:warm], every=0.1)
        time.sleep(0.25 * contender.processes)  # for all of them to have started
        cost = Cost(processes)
        figures = {"/s": count / run(keys[warm : warm + count], every=0.25)}
        cost.stop()
        alone = []
        for key in keys[warm + count :]:
            time.sleep(chance.uniform(0.05, 0.15))
            alone.append(1000 * run([key], every=0.1))
    assert not hits(STEPS + 1).exists(), "A step ran twice."
    return figures | ({"alone, ms": median(alone)} if alone else {}) | cost.for_each_of(count)


def fan_out(contender, updates=True):
    """From the start of one workflow with many items to its last step."""
    size = scaled(contender.size, least=20)
    contender.reset()
    targets(list(range(size + 1 if updates else 1)))
    with running(contender) as processes:
        contender.fan_out(0, updates)
        wait_until(hits().filter(pk=0).exists, timeout=60, every=0.1)
        time.sleep(0.5)  # for its other processes to start
        cost, most = Cost(processes), 0
        contender.fan_out(size, updates)

        def end():
            nonlocal most
            most = max(most, megabytes(processes))
            return hits(2).filter(pk=0).first()

        seconds = wait_until(end, timeout=900, every=0.25).at - cost.began
        cost.stop()
        most = max(most, megabytes(processes))
    assert not Target.objects.exclude(pk=0).exclude(hits=1).exists(), "An item did not run once."
    figures = {"s": seconds, "ms an item": 1000 * seconds / size, "most MB": most}
    return figures | cost.for_each_of(size)
