"""Having django-q2's guard (its `Sentinel`) start, watch and stop the timer processes.

Under `spawn`, a new process imports this module before Django is set up.
"""

import os
import sys
import time
from typing import Any

from django.db import connections
from django_q import cluster  # which sets Django up if it has to
from django_q.conf import Conf

from .._core.log import logger
from .._worker.seats import Seat, Team
from .process import run_timer_process

_LOOK_FOR_STOP_EVERY = 0.1


def extend_guards() -> None:
    """Make each cluster fire timers if its broker is one of ours. Others stay as they are.

    A guard imports its broker's module just before it starts, and django-q2 has no hook there.
    """
    stock_start = cluster.Sentinel.start

    def start(sentinel: Any) -> None:
        if not getattr(sentinel.broker, "_fires_timers", False):
            return stock_start(sentinel)  # type: ignore[no-any-return]
        stock_spawn = sentinel.spawn_process

        def spawn(*arguments: Any) -> Any:
            _close_connections()
            return stock_spawn(*arguments)

        sentinel.spawn_process = spawn
        sentinel.stop_event = processes = TimerProcesses(sentinel.stop_event)
        try:
            stock_start(sentinel)
        finally:
            processes.stop()
            processes.join()

    cluster.Sentinel.start = start


class TimerProcesses:
    """It stands in for the guard's stop event, which the guard waits on once in each cycle."""

    def __init__(self, stop_event: Any) -> None:
        self.is_set, self.set = stop_event.is_set, stop_event.set
        self._qcluster_pid = os.getppid()
        # `qcluster --run-once` stops its guard at once, and tells it nothing else.
        self._is_once = "--run-once" in sys.argv
        size = 1 if self._is_once else (Conf.conf.get("timer_workers") or Conf.WORKERS) + 1
        self._team = Team(size, cluster.get_mp_context())
        self._processes: list[Any] = [None] * size
        self._leaving: list[Any] = []  # replaced already, and finishing their long functions

    def wait(self, timeout: float) -> bool:
        """Return whether the cluster is to stop."""
        self._replace_the_dead()
        # The event's own `wait` goes by the wall clock, which can be set back.
        deadline = time.monotonic() + timeout
        while not self.is_set():
            if os.getppid() != self._qcluster_pid:
                self.set()  # `qcluster` was killed, and nobody else would ever stop its guard
            elif (left := deadline - time.monotonic()) > 0:
                time.sleep(min(left, _LOOK_FOR_STOP_EVERY))
            else:
                return False
        self.stop()  # first, because django-q2's own stop can hang
        return True

    def stop(self) -> None:
        if not self._is_once:
            self._team.stop()

    def join(self) -> None:
        for process in filter(None, self._processes + self._leaving):
            process.join()

    def _replace_the_dead(self) -> None:
        self._leaving = [process for process in self._leaving if process.is_alive()]
        for number, process in enumerate(self._processes):
            if process is None:
                pass
            elif self._team.has_left(number):
                self._leaving.append(process)
            elif process.is_alive() or self._is_once:
                continue
            else:
                message = "Replaced the timer process %d, which exited with %d."
                logger.critical(message, process.pid, process.exitcode)
            self._processes[number] = self._start(number)

    def _start(self, number: int) -> Any:
        self._team.vacate(number)
        _close_connections()
        process = cluster.get_mp_context().Process(
            target=_run,
            args=(self._team, number, self._is_once),
            name=f"Timers-{number + 1}",
            daemon=Conf.DAEMONIZE_WORKERS,
        )
        process.start()
        return process


def _run(team: Team, number: int, once: bool) -> None:
    run_timer_process(Seat(team, number), once)


def _close_connections() -> None:
    """A process must not inherit one. django-q2 leaves them open under `sync`, and any pool too."""
    for connection in connections.all(initialized_only=True):
        connection.close()
        if connection.vendor == "postgresql":
            connection.close_pool()  # type: ignore[attr-defined]
