"""A process that fires timers: one of a cluster's, or `timers_fire`, which needs no django-q2."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from django.apps import apps
from django.db import connections, router

from .._tasks import periodic
from .._worker import reporting
from .._worker.loop import Worker, cluster_filter
from .._worker.outage import Outage
from .._worker.runners import THREADS
from .._worker.seats import Seat
from ..models import TimerJob
from .settings import poll_seconds

_LONGEST_FLUSH = 2.0  # seconds. A collector that is down must not hold up a stop or a recycle.


def run_timer_process(seat: Seat, once: bool) -> None:
    from django_q.conf import Conf, logger, setproctitle
    from django_q.signals import post_spawn
    from django_q.worker import rss_check

    name, guard, parent_pid = (
        multiprocessing.current_process().name,
        multiprocessing.parent_process(),
        os.getppid(),
    )
    database = Conf.conf.get("timer_database") or router.db_for_write(TimerJob)
    timer_filter = cluster_filter(Conf.conf.get("timer_queues"))
    worker = Worker(
        database,
        timer_filter,
        seat,
        poll_seconds(Conf.conf.get("timer_poll")),
        Conf.conf.get("timer_threads") or THREADS,
    )
    liveness_file, outage = (
        Conf.conf.get("timer_liveness_file"),
        Outage("touch the timer_liveness_file"),
    )
    start_periodic_jobs = periodic_starter(database, seat)
    fired = turns = 0

    def after_each_turn() -> None:
        nonlocal fired, turns
        start_periodic_jobs()
        if liveness_file:
            with outage.survived():
                Path(liveness_file).touch()
        # Under `fork`, only the second shows the guard's death. Under `forkserver`, only the first.
        if not (guard and guard.is_alive()) or os.getppid() != parent_pid:
            worker.stop()
        if worker.tally.total() > fired:  # up to a second of firing counts as one task
            fired, turns = worker.tally.total(), turns + 1
            # By count it leaves only at a quiet moment, or old processes could pile up.
            if (0 < Conf.RECYCLE <= turns and not worker.has_long_functions) or rss_check():
                worker.retire()

    with as_firing_process(worker):
        logger.info("%s firing timers at %d", name, os.getpid())
        post_spawn.send(sender="django_q", proc_name=name)
        if setproctitle:
            setproctitle.setproctitle(f"qcluster {name}")
        start_periodic_jobs()
        worker.fire_what_is_due() if once else worker.run_forever(after_each_turn)
        logger.info("%s stopped firing timers", name)


def periodic_starter(database: str, seat: Seat) -> Callable[[], None]:
    """Call the result after each turn. It starts the periodic jobs once for the whole cluster.

    So in a rolling deploy, a process that replaces one in an old cluster puts no old rule back.
    """
    outage = Outage("start the periodic jobs")

    def start() -> None:
        if database == router.db_for_write(TimerJob):
            with outage.survived():
                seat.set_up_once(periodic.start_all)

    return start


@contextmanager
def as_firing_process(worker: Worker) -> Iterator[None]:
    """Errors go to django-q2's `error_reporter`, and a signal lets the running delivery finish."""
    if apps.is_installed("django_q"):
        from django_q.conf import error_reporter

        reporting.error_tracker = error_reporter.report if error_reporter else None
    previous = {
        number: signal.signal(number, lambda *_: worker.stop())
        for number in (signal.SIGINT, signal.SIGTERM)
        if threading.current_thread() is threading.main_thread()
    }
    try:
        with _without_pools():
            yield
    finally:
        worker.repeated_errors.log_counts()
        _flush_telemetry()
        for number, handler in previous.items():
            signal.signal(number, handler)


@contextmanager
def _without_pools() -> Iterator[None]:
    """Each thread keeps its connection, so a small pool would leave none to renew the leases."""
    pools = {
        each: each.settings_dict["OPTIONS"]["pool"]
        for each in connections.all()
        # Off the main thread, or in a transaction, this process has other users of the pool.
        if each.settings_dict["OPTIONS"].get("pool")
        and not each.in_atomic_block
        and threading.current_thread() is threading.main_thread()
    }
    for connection in pools:
        connection.close()
        connection.settings_dict["OPTIONS"]["pool"] = False
    try:
        yield
    finally:
        for connection, pool in pools.items():
            connection.close()
            connection.settings_dict["OPTIONS"]["pool"] = pool


def _flush_telemetry() -> None:
    """Send buffered spans and errors. Their SDKs rely on `atexit`, which a cluster never runs."""
    flushes = []
    if trace := sys.modules.get("opentelemetry.trace"):
        flushes.append(getattr(trace.get_tracer_provider(), "force_flush", None))
    if sentry := sys.modules.get("sentry_sdk"):
        flushes.append(sentry.flush)
    threads = [threading.Thread(target=each, daemon=True) for each in flushes if each]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(_LONGEST_FLUSH)
