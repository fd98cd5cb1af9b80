"""What is compared with what. Rounds are interleaved, since a machine's speed drifts."""

import os
import platform
from collections import defaultdict
from functools import partial
from importlib.metadata import version
from statistics import median, quantiles

import psutil
from django.core.management import call_command
from django.db import connections

from tests.support.sql import sql

from . import bulk, cluster, databases, measures, waiting
from .contenders.floor import Floor
from .contenders.graphile import Graphile
from .contenders.ours import Ours, OursAmongMillions, OursInSeries
from .contenders.pgqueuer import PGQueuer, PGQueuerInSets
from .contenders.procrastinate import Procrastinate
from .contenders.q2 import Q2Schedule
from .contenders.tasks_db import TasksDB
from .contenders.workflows import Charts, DBOSWorkflows
from .network import slow_network

PACKAGES = [
    "django",
    "psycopg",
    "django-q2",
    "pgqueuer",
    "procrastinate",
    "django-tasks-db",
    "dbos",
]


class Bench:
    def __init__(self, rounds):
        call_command("migrate", run_syncdb=True, verbosity=0)
        self.rounds, self.short_rounds = rounds, 3 * rounds
        self.ours, self.pgqueuer = Ours(), PGQueuer()
        self.batched = Ours("ordinary handlers, batched", "plain in batches", backlog=25_000)
        self.batch_handler = Ours("a batch handler", "batches", backlog=90_000)
        self.pollers = [Procrastinate(), TasksDB(), Q2Schedule()]
        self.queues = [self.ours, self.pgqueuer, *self.pollers]
        self.all = [*self.queues, Floor()]
        #: Each round's figure, by title, row and column.
        self.results = {}

    def machine(self):
        return (
            f"{os.cpu_count()} cores ({platform.machine()}), "
            f"{psutil.virtual_memory().total / 2**30:.0f} GiB; Python {platform.python_version()}, "
            f"PostgreSQL {sql('SHOW server_version')[0][0].split()[0]}, "
            + ", ".join(f"{package} {version(package)}" for package in PACKAGES)
        )

    def drain(self):
        self._compare("Drain", {c.name: partial(measures.drain, c) for c in self.all})

    def batches(self):
        graphile = [Graphile("plain"), Graphile("batching")]
        ours = [self.batch_handler, self.batched, self.ours, OursInSeries("a series")]
        peers = [self.pgqueuer, PGQueuerInSets(), *graphile]
        self._compare("Batches", {c.name: partial(measures.drain, c) for c in ours + peers})
        idlers = [self.batch_handler, self.ours, self.pgqueuer, *graphile]
        self._compare("No-op", {c.name: partial(measures.drain, c, "noop") for c in idlers})
        lone = {c.name: partial(_lateness, c) for c in (self.batch_handler, self.ours)}
        self._compare("Lateness of lone timers", lone, rounds=2)
        other = partial(measures.lateness_in_a_backlog, self.batch_handler, Ours("", "other queue"))
        self._compare(
            "Another queue, during a batched backlog",
            {"the latest of ten": lambda: {"ms": other() * 1000}},
            rounds=1,
        )

    def bulk(self):
        rows = {
            "arm_many and cancel_many": bulk.bulk_rates,
            "a loop of single calls": bulk.loop_rates,
            "that loop in one transaction": partial(bulk.loop_rates, one_transaction=True),
        }
        self._compare("Bulk calls", rows)
        rows = {f"{n:,} rows": partial(bulk.bulk_memory, n) for n in (100_000, 1_000_000)}
        self._compare("Memory of the bulk calls", rows, rounds=1)
        rows = {f"{n:,} timers": partial(bulk.calls_in_a_scope, n) for n in (2, 200_000)}
        self._compare("Milliseconds a call, by the size of the scope", rows, rounds=1)

    def network(self):
        contenders = [self.batch_handler, self.batched, self.ours, self.pgqueuer]
        with slow_network():
            rows = {c.name: partial(measures.drain, c) for c in contenders}
            self._compare("Drain, with 1 ms added to each round trip", rows)

    def waiting(self):
        limited = waiting.Functions('"100/s"', waiting.blocks, 100_000, data=0, delivery="limited")
        contenders = [
            waiting.Functions("async def", waiting.awaits, 20_000),
            waiting.AwaitingPGQueuer(),
            waiting.AwaitingProcrastinate(),
            waiting.Functions("def, on 16 threads", waiting.waits, 2000, data=waiting.WAIT),
            limited,
        ]
        rows = {c.name: partial(waiting.rate, c) for c in contenders}
        self._compare("Calls that wait 200 ms, and a limit", rows, rounds=min(self.rounds, 3))
        beside = {
            "nothing": None,
            "16 long functions, and more waiting": waiting.Functions(
                "", waiting.waits, 100, data=99
            ),
            "100,000 timers that a limit holds": limited,
            "100,000 atomic timers of 5 s": waiting.Functions("", waiting.blocks, 100_000, data=5),
        }
        rows = {name: partial(waiting.lateness_beside, c) for name, c in beside.items()}
        self._compare("A quick timer, beside", rows, rounds=1)
        self._compare("Memory", {"long functions": waiting.memory}, rounds=1)

    def workflows(self):
        rows = {c.name: partial(measures.workflows, c) for c in (Charts(), DBOSWorkflows())}
        self._compare("Workflows", rows, rounds=3)

    def calls(self):
        rows = {c.name: partial(measures.calls, c) for c in self.all}
        self._compare("Calls", rows, self.short_rounds)

    def lateness(self):
        precise = [self.ours, self.pgqueuer]
        self._compare("Lateness", {c.name: partial(_lateness, c) for c in precise}, rounds=3)
        # Those that are seconds late can share the machine, and one round.
        together = measures.lateness(*self.pollers, per_second=5, seconds=30)
        for poller, seconds in zip(self.pollers, together, strict=True):
            self.results["Lateness"][poller.name] = {
                column: [figure] for column, figure in _percentiles(seconds).items()
            }
        self._show("Lateness", only=[poller.name for poller in self.pollers])
        self._compare("Idle", {c.name: partial(_idle, c) for c in precise}, rounds=1)

    def recovery(self):
        self._compare("Recovery", {self.ours.name: partial(_recovery, self.ours)})
        peers = self.queues[1:]
        for peer, seconds in zip(peers, measures.recovery(*peers), strict=True):
            print(f"| {peer.name} | {f'{seconds:.0f}' if seconds else 'not within 40'} |")

    def millions(self):
        crowded, database = OursAmongMillions(), databases.new_postgresql("millions")
        with databases.using(database):
            crowded.stock(1_000_000)
        for title, measure, rounds in [
            ("Drain", measures.drain, None),
            ("Calls", measures.calls, self.short_rounds),
            ("Lateness", _lateness, 2),
            ("Recovery", _recovery, 3),
        ]:
            rows = {
                "empty table": partial(measure, self.ours),
                "two million rows": partial(_on, database, measure, crowded),
            }
            self._compare(f"{title}, by table size", rows, rounds)
        crowded = OursAmongMillions(delivery="batches", backlog=self.batch_handler.backlog)
        rows = {
            "empty table": partial(measures.drain, self.batch_handler),
            "two million rows": partial(_on, database, measures.drain, crowded),
        }
        self._compare("A batch handler, by table size", rows)

    def backlog(self):
        rows = {
            f"{size:,} due": partial(measures.drain, self.ours, backlog=size)
            for size in (10_000, 100_000)
        }
        self._compare("Drain, by backlog", rows)

    def others(self):
        drain = partial(measures.drain, self.ours)
        rows = {
            "as above": drain,
            "through ModelDelivery": partial(drain, "hit"),
            "CONN_MAX_AGE=0": partial(measures.drain, Ours(CONN_MAX_AGE=0)),
            "SQLite": partial(_on, databases.new_sqlite(), drain),
        }
        self._compare("Other drains", rows, rounds=3)
        half = median(self.results["Other drains"]["as above"]["rate"]) / 2
        rows = {
            "CONN_MAX_AGE=0": partial(_lateness, Ours(CONN_MAX_AGE=0)),
            f"at {half:.0f} a second": partial(_lateness, self.ours, per_second=half),
        }
        self._compare("Other lateness", rows, rounds=2)
        self._compare(
            "Drain beside an open transaction", {"timers/s": self._old_snapshot}, rounds=1
        )

    def cluster(self):
        rows = {
            "django-q2 alone": partial(cluster.fetch_rate, cluster.STOCK),
            "with timers": partial(cluster.fetch_rate, {}),
        }
        self._compare(title := "200,000 tasks on the ORM broker", rows)
        stock, ours = (median(self.results[title][name]["tasks/s"]) for name in rows)
        print(f"With timers, tasks are fetched at {ours / stock:.2f} of the stock rate.")
        rows = {each.name: partial(_idle, each) for each in cluster.IDLERS}
        self._compare("Idle, by setting", rows, rounds=1)
        rows = {each.name: partial(_lateness, each, per_second=3) for each in cluster.IDLERS[2:]}
        self._compare("Lateness of timers set 1 to 2 s ahead, by setting", rows, rounds=2)
        self._compare("Healing after an idle kill", {"most seconds": cluster.healing}, rounds=1)

    def _old_snapshot(self):
        """The transaction's snapshot keeps every dead row of the drain from being cleared."""
        other = connections.create_connection("default")

        def hold_snapshot():
            other.cursor().execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT txid_current()")

        rates = measures.long_drain(self.ours, hold_snapshot, minutes=2)
        other.close()
        return rates

    def _compare(self, title, rows, rounds=None):
        results = self.results[title] = {name: defaultdict(list) for name in rows}
        for number in range(rounds or self.rounds):
            for name in reversed(rows) if number % 2 else rows:
                for column, figure in rows[name]().items():
                    results[name][column].append(figure)
        print(f"\n{title}: median (least to most)")
        self._show(title, only=rows)

    def _show(self, title, only):
        for name in only:
            cells = (f"{column} {_spread(f)}" for column, f in self.results[title][name].items())
            print(f"| {name} | {' | '.join(cells)} |", flush=True)


def _spread(figures):
    least, middle, most = (
        f"{figure:,.{0 if figure >= 100 else 1}f}"
        for figure in (min(figures), median(figures), max(figures))
    )
    return middle if len(figures) == 1 else f"{middle} ({least} to {most})"


def _on(database, measure, *arguments):
    with databases.using(database):
        return measure(*arguments)


def _lateness(contender, per_second=20):
    return _percentiles(*measures.lateness(contender, per_second=per_second))


def _percentiles(seconds):
    cuts = quantiles(seconds, n=100, method="inclusive")
    return {"p50 ms": cuts[49] * 1000, "p99 ms": cuts[98] * 1000}


def _idle(contender):
    return {"transactions/s": measures.idle_transactions(contender)}


def _recovery(contender):
    return {"seconds": measures.recovery(contender)[0]}
