"""The two sides of a race: a caller whose transaction stays open, and a worker."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from django.db import connections, transaction

from statichart_timers._store.base import TimerFilter
from statichart_timers._worker.loop import Worker

from .sql import sql
from .timers import in_thread
from .waiting import wait_until


class Caller:
    """A transaction on a connection of its own. It commits at the end of the `with` block."""

    def __enter__(self):
        self._thread = ThreadPoolExecutor(1)
        self._atomic = transaction.atomic()
        self.do(self._atomic.__enter__)
        return self

    def __exit__(self, *error):
        try:
            self.do(self._atomic.__exit__, *error)
        finally:
            self.do(connections.close_all)
            self._thread.shutdown()

    def start(self, function, *arguments, **options):
        """Return a future, for a call that will have to wait."""
        return self._thread.submit(function, *arguments, **options)

    def do(self, function, *arguments, **options):
        return self.start(function, *arguments, **options).result(30)

    def lock(self, row):
        return self.do(lock, row)


def lock(row):
    return type(row).objects.select_for_update().get(pk=row.pk)


@contextmanager
def attempt_held_at(gate):
    """A worker waits at the gate during the block. Then it ends that attempt, and stops."""
    worker = Worker("default", TimerFilter())
    done = in_thread(worker.drain)
    gate.reached()
    worker.stop()
    try:
        yield
    finally:
        gate.path.unlink(missing_ok=True)
        done.result(30)


def wait_for_lock_waiters(count):
    wait_until(lambda: len(sql("SELECT 1 FROM pg_locks WHERE NOT granted")) >= count)
