"""What is compared with what, and the targets. Each function is a section."""

import os
import platform
import subprocess
import sys
from contextlib import ExitStack
from functools import partial
from importlib.metadata import version

import psutil

from tests.support.servers import Redis
from tests.support.sql import sql

from . import databases, measures
from .contenders import absurd, release
from .contenders.celery import CeleryOnRedis
from .contenders.copies import Functions, OursAmongMany
from .contenders.dbos import DBOSWorkflows
from .contenders.floor import Floor
from .contenders.ours import Ours, OurWorkflows
from .contenders.pgqueuer import AwaitingPGQueuer, PGQueuer, PGQueuerInSets
from .contenders.procrastinate import AwaitingProcrastinate, Procrastinate
from .contenders.tasks import OurTasks, TasksDB
from .contenders.temporal import TemporalServer, TemporalWorkflows
from .network import slow_network
from .stuck import CASES
from .work import models, service
from .work.tasks import atomically

#: Rounds differ by more than a twentieth, so a ratio as near to 1 as that counts as level.
LEVEL = 0.95
#: How much later a timer may be, in ms, and still count as equally punctual.
AS_PUNCTUAL = {"p50 ms": 3, "p99 ms": 20}
#: How much memory may grow, and the time for each item, from a size to ten times that size.
FLAT = 1.15

PACKAGES = "django psycopg django-q2 pgqueuer procrastinate django-tasks-db celery dbos"
PACKAGES += " absurd-sdk temporalio"


def machine():
    return (
        f"{os.cpu_count()} cores ({platform.machine()}), "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB; Python {platform.python_version()}, "
        f"PostgreSQL {sql('SHOW server_version')[0][0].split()[0]}, "
        + ", ".join(f"{package} {version(package)}" for package in PACKAGES.split())
    )


def _can_run(peer, is_there, reason):
    if not is_there:
        print(f"\n{peer} is left out: {reason}.")
    return is_there


def _release():
    is_there = _can_run("1.1.0", release.is_in_history(), "it is not in the git history")
    return [release.Release()] if is_there else []


def _fewer(report):
    """Rounds, for a measurement that takes long."""
    return max(1, report.rounds - 1)


def _ratio(figure, row, other, column="/s"):
    return lambda: figure(row, column) / figure(other, column)


def _as_punctual(report, figure, row, other):
    for column, most in AS_PUNCTUAL.items():
        report.target(
            f"lateness, {column}: {row}, less {other}",
            lambda column=column: figure(row, column) - figure(other, column),
            at_most=most,
        )


def _batch_handler(**attributes):
    return Ours("ours, a batch handler", delivery="batches", **{"backlog": 40_000} | attributes)


def timers(report):
    contenders = [*_release(), Ours(), PGQueuer(), _batch_handler()]
    rate = report.compare("Timers", measures.drain, contenders)
    report.target("single timers / PGQueuer", _ratio(rate, "ours", "PGQueuer"), at_least=LEVEL)
    batches = _ratio(rate, "ours, a batch handler", "PGQueuer")
    report.target("a batch handler / PGQueuer", batches, at_least=10)
    report.target("a delivery with no limit / 1.1.0", _ratio(rate, "ours", "1.1.0"), at_least=LEVEL)
    others = [
        Ours("ours, a row's handler", delivery="default", event="hit"),
        Ours(processes=8),
        PGQueuer(processes=8),
        PGQueuerInSets(),
        Procrastinate(),
        Floor(),
    ]
    report.compare("Other timers", measures.drain, others, rounds=1)


def network(report):
    small = {"backlog": 1500}
    with slow_network():
        contenders = [Ours(**small), PGQueuer(**small)]
        rate = report.compare("With 1 ms added", measures.drain, contenders, _fewer(report))
        others = [_batch_handler(backlog=20_000), Ours(processes=8), PGQueuer(processes=8)]
        report.compare("Others with 1 ms added", measures.drain, others, rounds=1)
    report.target("with 1 ms added / PGQueuer", _ratio(rate, "ours", "PGQueuer"), at_least=LEVEL)


def calls(report):
    contenders = [Ours(), PGQueuer(), Procrastinate(), Floor()]
    rate = report.compare("Calls", measures.calls, contenders, rounds=3 * report.rounds)
    for call in "schedule", "cancel":
        ratio = _ratio(rate, "ours", "PGQueuer", f"{call}/s")
        report.target(f"{call} / PGQueuer", ratio, at_least=LEVEL)


def lateness(report):
    contenders = [*_release(), Ours(), PGQueuer(), Procrastinate()]
    late = report.compare("Lateness", measures.lateness, contenders, rounds=1)
    _as_punctual(report, late, "ours", "1.1.0")


def idle(report):
    with databases.using(databases.new("peer")):
        contenders = {"peer": PGQueuer()}
    contenders[databases.new("stock")["NAME"]] = Ours("django-q2 alone", q={"broker_class": None})
    contenders[databases.new("ours")["NAME"]] = Ours()
    rates = measures.idle_transactions(contenders)
    rate = report.table("Idle transactions", {name: {"/s": [n]} for name, n in rates.items()})
    report.target(
        "idle transactions a second, beyond django-q2's",
        lambda: rate("ours") - rate("django-q2 alone"),
        at_most=7.5,
    )


def recovery(report):
    report.compare("From kill -9 to the next try", measures.recovery, [Ours()], rounds=1)


def tasks(report):
    contenders = [OurTasks(), OurTasks("ours, atomic=True", task=atomically)]
    contenders += [TasksDB(), Procrastinate()]
    with ExitStack() as stack:
        if _can_run("Celery", Redis.is_installed(), "redis-server is not on the PATH"):
            contenders.append(CeleryOnRedis(stack.enter_context(Redis())))
        rate = report.compare("Tasks", measures.drain, contenders, _fewer(report))
        enqueue = report.compare("Enqueue", measures.enqueues, contenders, 2 * report.rounds)
        start = report.compare(
            "From commit to start",
            lambda one: measures.start_times(one, seconds=10 if one.name == "ours" else 3),
            contenders,
            rounds=1,
        )
    for peer, times in ("django-tasks-db", 3), ("Procrastinate", 2):
        report.target(f"tasks / {peer}", _ratio(rate, "ours", peer), at_least=times)
        report.target(f"enqueue / {peer}", _ratio(enqueue, "ours", peer), at_least=1)
    report.target("commit to start, p99 ms", lambda: start("ours", "p99 ms"), at_most=100)


def waiting(report):
    awaits, threads, limit = "ours, async def", "ours, def on 16 threads", 'ours, under "100/s"'
    limited = partial(Functions, function=models.blocks, delivery="limited")
    contenders = [
        Functions(awaits, function=models.awaits, backlog=15_000),
        AwaitingPGQueuer(),
        AwaitingProcrastinate(),
        Functions(threads, function=models.waits, seconds=service.WAIT),
        limited(limit),
    ]
    rate = report.compare("Calls that wait", measures.service_calls, contenders, rounds=1)
    report.target("async def calls a second", lambda: rate(awaits), at_least=1000)
    for peer in "PGQueuer", "Procrastinate":
        report.target(f"async def calls / {peer}", _ratio(rate, awaits, peer), at_least=1)
    allowed = 16 / service.WAIT
    report.target("def calls / what threads allow", lambda: rate(threads) / allowed, at_least=0.9)
    report.target('calls a second under "100/s"', lambda: rate(limit), at_least=90)
    report.target("the most in a second", lambda: rate(limit, "most in a second"), at_most=100)

    loads = [
        Ours("an idle cluster"),
        Functions("beside 16 long functions", function=models.waits, seconds=99, backlog=100),
        limited("beside 100,000 held timers", backlog=100_000),
    ]
    late = report.compare(
        "A quick timer",
        lambda load: measures.lateness(Ours(), 6, beside=load if load in loads[1:] else None),
        loads,
        rounds=1,
    )
    for load in loads[1:]:
        _as_punctual(report, late, load.name, loads[0].name)


def workflows(report):
    makers = [OurWorkflows, DBOSWorkflows]
    if _can_run("Absurd", absurd.schema_files(), f"its schema is not in {absurd.FOLDER}"):
        makers.append(absurd.AbsurdWorkflows)
    rate = report.compare(
        "Workflows", measures.workflows, [make() for make in makers], _fewer(report)
    )
    others = [make(processes=8) for make in makers]
    with ExitStack() as stack:
        is_there = TemporalServer.is_installed()
        if report.wants("Temporal") and _can_run("Temporal", is_there, "no temporal on the PATH"):
            # Its server works even when it is idle, so it runs beside no other contender.
            server = stack.enter_context(TemporalServer())
            both = [TemporalWorkflows(server=server, processes=count) for count in (2, 8)]
            report.compare("Workflows on Temporal", measures.workflows, both, rounds=1)
    report.compare("Workflows on more processes", measures.workflows, others, rounds=1)
    report.target("workflows / DBOS", _ratio(rate, "ours", "DBOS"), at_least=LEVEL)
    report.target(
        "a lone workflow's time / DBOS", _ratio(rate, "ours", "DBOS", "alone, ms"), at_most=1
    )


def each(report):
    contenders = [OurWorkflows(), DBOSWorkflows()]
    time = report.compare("A fan-out of 600", measures.fan_out, contenders, _fewer(report))
    report.target("the time of a fan-out / DBOS", _ratio(time, "ours", "DBOS", "s"), at_most=1)


def millions(report):
    crowded = OursAmongMany("a million pending")
    with databases.using(database := databases.new("millions")):
        crowded.stock(measures.scaled(1_000_000))

    def measure(contender):
        with databases.using(database if contender is crowded else {}):
            return measures.calls(contender) | measures.drain(contender)

    contenders = [Ours("an empty table"), crowded]
    report.compare("By the size of the table", measure, contenders, _fewer(report))


def stuck(report):
    """That program has settings and a server of its own."""
    rows = measures.scaled(1_000_000, least=1000)
    command = [sys.executable, "-m", "benchmarks.stuck", f"--rows={rows}"]
    settings = {"DJANGO_SETTINGS_MODULE": "tests.settings"}
    output = subprocess.run(command, env=os.environ | settings, stdout=subprocess.PIPE, text=True)
    lines = [line.rsplit(maxsplit=1) for line in output.stdout.splitlines()[1:]]
    cases = {case: {"s": [float(seconds)]} for case, seconds in lines}
    assert list(cases) == list(CASES), output.stdout
    seconds, usual = report.table("stuck() among a million rows", cases), next(iter(CASES))
    report.target(f"seconds of stuck(), {usual}", partial(seconds, usual, "s"), at_most=1)


def large_each(report):
    """Its items do nothing, so that what grows is ours alone."""
    small, large = "10,000 items", "100,000 items"
    contenders = [OurWorkflows(small, size=10_000), OurWorkflows(large, size=100_000)]
    measure = partial(measures.fan_out, updates=False)
    figure = report.compare("A large Each", measure, contenders, rounds=1)
    for column in "ms an item", "most MB":
        ratio = _ratio(figure, large, small, column)
        report.target(f"Each, {column}: {large} / {small}", ratio, at_most=FLAT)


def memory(report):
    functions = Functions(function=models.awaits, backlog=100_000)
    size = report.compare("Memory over 100,000 long functions", measures.memory, [functions], 1)
    report.target(
        "memory after 100,000 long functions / after 10,000",
        lambda: size("ours", "MB after all") / size("ours", "MB after a tenth"),
        at_most=FLAT,
    )
