"""What the soak does to its clusters and their database."""

import threading
import time
from contextlib import suppress
from subprocess import TimeoutExpired

import psutil
from django.db import connection

from tests.support.processes import Cluster
from tests.support.sql import sql
from tests.support.waiting import wait_until


class Fleet:
    """Three clusters of two workers. One of them goes through PgBouncer."""

    def __init__(self, postgresql, pgbouncer):
        self.postgresql = postgresql
        self._routes = [{}, {}, {"PORT": pgbouncer.port}]
        self.clusters = [Cluster(database=route) for route in self._routes]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for cluster in self.clusters:
            cluster.close()

    def replace(self, index):
        self.clusters[index].close()
        self.clusters[index] = Cluster(database=self._routes[index])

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
    _a_worker(fleet.clusters[index], chance).kill()


def freeze_worker(fleet, index, chance):
    """For less than its timeout, or for long enough to lose its timer."""
    worker = _a_worker(fleet.clusters[index], chance)

    def wake():
        with suppress(psutil.NoSuchProcess):
            worker.resume()

    worker.suspend()
    threading.Timer(chance.choice([1, 4, 9]), wake).start()


def kill_pusher(fleet, index, chance):
    fleet.clusters[index].ready().pusher.kill()


def kill_cluster(fleet, index, chance):
    fleet.replace(index)


def roll_cluster(fleet, index, chance):
    """SIGTERM, and SIGKILL after a grace period, as a process manager does."""
    with suppress(TimeoutExpired):
        fleet.clusters[index].ready().stop(timeout=8)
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


FAULTS = [
    kill_worker,
    freeze_worker,
    kill_pusher,
    kill_cluster,
    roll_cluster,
    cut_connections,
    restart_database,
    crash_database,
]


def _a_worker(cluster, chance):
    living = wait_until(lambda: cluster.workers)
    return living[int(chance.random() * len(living))]
