"""What the soak does to its clusters and their database."""

import threading
import time
from contextlib import suppress
from subprocess import TimeoutExpired

import psutil
from django.conf import settings
from django.db import connection

from tests.support.processes import Cluster
from tests.support.servers import kill_all
from tests.support.sql import sql
from tests.support.waiting import wait_until

from . import CLUSTERS, probes, tasks


class Fleet:
    """Three clusters. One recycles its processes often, and one goes through PgBouncer."""

    def __init__(self, postgresql, pgbouncer):
        self.postgresql = postgresql
        self._pgbouncer = pgbouncer
        #: The clusters that were found to have stopped working.
        self.stalled = []
        self.clusters = [self._start(name) for name in CLUSTERS]

    def _start(self, name):
        q = {"cluster_name": name, "timer_queues": ["timers", "bulk", name]}
        return Cluster(
            q=q | ({"recycle": 20} if name == "recycling" else {}),
            database={"PORT": self._pgbouncer.port} if name == "pooled" else {},
            env=tasks.ENV,
            INSTALLED_APPS=[*settings.INSTALLED_APPS, tasks.APP],
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for cluster in self.clusters:
            cluster.close()

    def replace(self, index):
        self.clusters[index].close()
        self.clusters[index] = self._start(CLUSTERS[index])

    def probe(self, names):
        """A cluster that has stopped stays so. Ask before each restart, which would hide that."""
        self.await_starts()
        self.stalled += probes.stalled(names)

    def await_starts(self):
        """django-q2 exits if it starts in an outage, so retry as a process manager does.

        Behind PgBouncer an outage lasts up to `server_login_retry` longer.
        """
        wait_until(lambda: not self._retry_failed_starts(), 60)

    def _retry_failed_starts(self):
        failed = [index for index, cluster in enumerate(self.clusters) if not cluster.came_up()]
        for index in failed:
            self.replace(index)
        return failed


def kill_worker(fleet, index, chance):
    kill_all([_a_worker(fleet.clusters[index], chance)])


def kill_idle_worker(fleet, index, chance):
    kill_all([_a_worker(fleet.clusters[index], chance)])


def kill_idle_children(fleet, index, chance):
    """Every timer process at once."""
    kill_all(fleet.clusters[index].ready().timer_processes)


def kill_task_workers(fleet, index, chance):
    """The next task then waits for ever, as on a stock cluster. Timers must not notice."""
    cluster = fleet.clusters[index].ready()
    kill_all([*cluster.workers, cluster.monitor])
    fleet.probe([CLUSTERS[index]])
    fleet.replace(index)


def freeze_worker(fleet, index, chance):
    """For less than its timeout, or for long enough to lose its timer."""
    worker = _a_worker(fleet.clusters[index], chance)

    def wake():
        with suppress(psutil.NoSuchProcess):
            worker.resume()

    worker.suspend()
    threading.Timer(chance.choice([1, 4, 9]), wake).start()


def kill_pusher(fleet, index, chance):
    kill_all([fleet.clusters[index].ready().pusher])


def kill_cluster(fleet, index, chance):
    fleet.probe([CLUSTERS[index]])
    fleet.replace(index)


def roll_cluster(fleet, index, chance):
    """SIGTERM. A cluster that does not stop ends the soak with an error."""
    fleet.probe([CLUSTERS[index]])
    cluster = fleet.clusters[index].ready()
    try:
        cluster.stop(timeout=30)
    except TimeoutExpired as error:
        error.add_note(cluster.log[-10_000:])
        raise
    fleet.replace(index)


def cut_connections(fleet, index, chance):
    connection.close()
    sql(
        "SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
        "WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()"
    )


def restart_database(fleet, index, chance):
    fleet.postgresql.stop()
    time.sleep(chance.random())
    fleet.postgresql.start()


def crash_database(fleet, index, chance):
    fleet.postgresql.crash()
    fleet.postgresql.start()


#: The callers pause for these, until no timer is overdue.
WHILE_IDLE = [kill_idle_worker, kill_idle_children]
#: Each fault, as often as it comes in twenty.
DECK = [
    *[kill_idle_worker, kill_worker] * 3,
    *[kill_idle_children, freeze_worker, freeze_worker, cut_connections] * 2,
    *[kill_task_workers, kill_pusher, kill_cluster, roll_cluster, restart_database, crash_database],
]


def _a_worker(cluster, chance):
    living = wait_until(lambda: cluster.timer_processes)
    return living[int(chance.random() * len(living))]
