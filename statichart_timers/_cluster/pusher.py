"""In django-q2's pusher: sharing the workers between the host's tasks and timers.

The main thread fetches the host's tasks, and may block on their broker for as long as it likes.
A second thread watches for due timers.
"""

import math
import os
import threading
import time
from typing import Any

from django.db import connections
from django_q.conf import Conf
from django_q.pusher import pusher

from .._core.log import logger
from .._worker.outage import Outage
from .._worker.poller import LEAD, DuePoller
from . import settings, telemetry
from .queues import Activity, StopFlag, TaskQueue
from .worker import Call

_CALL = 1.0  # seconds of firing, after which the host's tasks get their turn
_SHARED_CALL = 0.25  # the same, while the host's tasks are waiting
_HEAD_START = 0.005  # for the host's fetch, when a worker comes free during a backlog of timers
_STUCK_AFTER = 3.0  # if the timers' share of workers is busy for this long, they get one more
_PING_EVERY = 1.0

_Task = tuple[Any, str]  # the broker's receipt, and the signed task


def run_pusher(tasks: TaskQueue, stopping: StopFlag, broker: Any) -> None:
    telemetry.use_error_reporter()  # a rescue can fail a timer
    fetcher = TaskFetcher(tasks, broker)
    caller = WorkerCaller(tasks, stopping, fetcher)
    threading.Thread(target=caller.run, name="timers", daemon=True).start()
    pusher(tasks, stopping, fetcher)
    fetcher.give_back()
    telemetry.flush()


class TaskFetcher:
    """What django-q2's pusher takes for its broker.

    A broker hands a task out again `retry` seconds after it was fetched, so a task that waited
    behind a long delivery would run twice. While any worker is called for timers, a task is
    therefore fetched only for a worker that is free.
    """

    def __init__(self, tasks: TaskQueue, broker: Any) -> None:
        self._tasks = tasks
        self._broker = broker
        self._bulk = Conf.BULK
        self._outage = Outage("fetch django-q2's own tasks")
        self._held: list[_Task] = []  # fetched, but timers took the workers meanwhile
        self._hold_until = 0.0
        self._is_handing_over = False
        #: Held from finding room for a message until it is in the queue.
        self.queue_lock = threading.Lock()
        #: The last fetch found tasks, so there may be more.
        self.is_busy = False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._broker, name)

    def dequeue(self) -> list[_Task]:
        if self._is_handing_over:  # the pusher has queued what we returned last time
            self._is_handing_over = False
            self.queue_lock.release()
        if not self._held:
            if not self._has_room_to_fetch():
                self._tasks.room_bell.wait(0.1)
                return []
            self._fetch()
        return self._hand_over() if self._held else []

    def give_back(self) -> None:
        """Return the held tasks to the broker, for whichever cluster has a free worker first."""
        held, self._held = self._held, []
        with self._outage.survived():  # if this fails, they come back after `retry`
            for receipt, task in held:
                self._broker.enqueue(task)
                self._broker.acknowledge(receipt)

    def _room(self) -> int | None:
        """How many tasks can be queued without waiting behind timers. `None` is any number."""
        load = self._tasks.load()
        return load.free_workers if load.calls else None

    def _has_room_to_fetch(self) -> bool:
        return self._room() != 0 and self._tasks.qsize() < (Conf.QUEUE_LIMIT or math.inf)

    def _fetch(self) -> None:
        # The ORM broker closes connections at `CONN_MAX_AGE` before each query, which would have
        # an idle pusher reconnect several times a second.
        for connection in connections.all(initialized_only=True):
            connection.close_at = None
        Conf.BULK = min(self._bulk, self._room() or self._bulk)  # where the stock brokers read it
        began, fetched = time.monotonic(), None
        with self._outage.survived():  # an error would cost ten seconds and the pusher
            fetched = self._broker.dequeue()
        self.is_busy = bool(fetched)
        self._held = list(fetched or [])
        self._hold_until = time.monotonic() + _longest_hold()
        if self._outage.is_on:
            # Hosted queues bill for each request, so they get django-q2's own ten seconds.
            time.sleep(10 if Conf.IRON_MQ or isinstance(Conf.SQS, dict) else 0.5)
        elif fetched is None:
            time.sleep(max(0, began + Conf.POLL - time.monotonic()))  # SQS does not wait by itself

    def _hand_over(self) -> list[_Task]:
        self.queue_lock.acquire()
        # A task without a receipt, as from Redis, is never handed out again. It can wait.
        room = self._room() if self._held[0][0] is not None else None
        if room != 0:
            self._is_handing_over = True
            ready = self._held[:room]
            del self._held[:room]
            return ready
        self.queue_lock.release()
        if time.monotonic() < self._hold_until:
            self._tasks.room_bell.wait(self._hold_until - time.monotonic())
        else:
            self.give_back()
        return []


def _longest_hold() -> float:
    """Long enough for an ordinary call to end, if the task can spare that much of its `retry`."""
    return float(min(_CALL + 0.25, Conf.RETRY / 10, Conf.RETRY - (Conf.TIMEOUT or 0)))


class WorkerCaller:
    """Calls workers for the timers that come due."""

    def __init__(self, tasks: TaskQueue, stopping: StopFlag, fetcher: TaskFetcher) -> None:
        self._tasks = tasks
        self._stopping = stopping
        self._fetcher = fetcher
        self._poller = DuePoller(
            settings.database(), settings.timer_filter(), Conf.WORKERS, settings.poll()
        )
        self._next_ping = 0.0
        self._last_call = 0.0
        self._hosts_turn_ends = 0.0

    def run(self) -> None:
        try:
            self._run()
        except BaseException:  # such as a `SystemExit` from a host's signal receiver
            # A pusher without this thread would look healthy. The guard replaces a dead one.
            logger.exception("Cannot watch for timers. The pusher exits, and will be replaced.")
            os._exit(1)

    def _run(self) -> None:
        while not self._stopping.is_set():
            self._call_workers()
            self._ping_if_due()
            wake_at = min(self._poller.next_look, self._next_ping)
            if self._tasks.backlog_bell.wait(wake_at - time.monotonic()):
                self._poller.next_look = 0
                self._hosts_turn_ends = time.monotonic() + _SHARED_CALL
                time.sleep(_HEAD_START)

    def _call_workers(self) -> None:
        calls = self._tasks.load().calls
        wanted = self._poller.workers_wanted(most=self._room_for_calls(calls), is_firing=calls > 0)
        seconds = _SHARED_CALL if self._fetcher.is_busy else _CALL
        for _ in range(wanted):
            self._last_call = time.monotonic()
            self._send(Activity.TIMERS, Call(seconds, wait_until=self._last_call + LEAD))

    def _room_for_calls(self, calls: int) -> int:
        """While the host has tasks too, each side gets half the workers, or half of one's time."""
        workers, now = int(Conf.WORKERS), time.monotonic()
        if not self._fetcher.is_busy:
            share = workers
        elif workers == 1:
            share = 1 if now >= self._hosts_turn_ends else 0
        elif now >= self._last_call + _STUCK_AFTER:
            share = min(max(workers // 2, calls + 1), workers)
        else:
            share = workers // 2
        return share - calls

    def _ping_if_due(self) -> None:
        """An empty message keeps the liveness file fresh, and corrects the queue's counts."""
        if time.monotonic() >= self._next_ping:
            self._next_ping = time.monotonic() + _PING_EVERY
            if not self._tasks.has_data():
                self._send(Activity.IDLE)

    def _send(self, activity: Activity, call: Call | None = None) -> None:
        with self._fetcher.queue_lock:
            self._tasks.send(activity, call)
