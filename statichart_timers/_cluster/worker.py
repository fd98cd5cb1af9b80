"""In a django-q2 worker: firing timers between the host's tasks."""

import time
from functools import cached_property
from multiprocessing.util import Finalize
from pathlib import Path
from typing import Any, NamedTuple

from django.db import close_old_connections
from django_q.conf import Conf
from django_q.worker import rss_check

from .._worker.loop import Worker
from .._worker.outage import Outage
from .._worker.repeats import COUNT_FOR
from . import settings, telemetry
from .queues import STOP, Activity, StopFlag, TaskQueue

_RECYCLED = -2  # in a worker's countdown, this tells the guard that it left on purpose


class Call(NamedTuple):
    """Asks a worker to fire timers."""

    seconds: float  # how long it may go on
    wait_until: float  # it also waits for timers that are due by then, on `time.monotonic()`


class WorkerInbox:
    """What django-q2's worker takes for its task queue."""

    def __init__(self, tasks: TaskQueue, seat: int, stopping: StopFlag, countdown: Any) -> None:
        self._tasks = tasks
        self._seat = seat
        self._stopping = stopping
        self._countdown = countdown
        self._calls_answered = 0
        self._liveness_outage = Outage("touch the timer_liveness_file")

    def get(self) -> Any:
        """Return the host's next task, or `STOP`. Answer our own calls until then."""
        while True:
            self._tasks.set_activity(self._seat, Activity.IDLE)
            self._worker.repeated_errors.log_counts(older_than=COUNT_FOR)
            message = self._tasks.take(self._seat, timeout=1)
            is_abandoned = self._stopping.is_abandoned()
            if message is None:
                if is_abandoned:
                    return STOP
                continue
            self._touch_liveness_file()
            activity, content = message
            if activity in (Activity.TASK, Activity.AWAY):
                return content
            if activity == Activity.TIMERS and not self._stopping.is_set():
                has_more = self._fire(content)
                if self._calls_answered == Conf.RECYCLE or rss_check():
                    self._countdown.value = _RECYCLED
                    self._tasks.set_activity(self._seat, Activity.AWAY)
                    return STOP
                if has_more:
                    self._tasks.set_activity(self._seat, Activity.IDLE)
                    self._tasks.backlog_bell.ring()

    def _fire(self, call: Call) -> bool:
        """Return whether the call's time ran out before the timers did."""
        close_old_connections()  # as django-q2 does before a task
        began = time.monotonic()
        self._worker.try_drain(call.seconds, linger=call.wait_until - began)
        self._calls_answered += 1
        return time.monotonic() - began >= call.seconds

    @cached_property
    def _worker(self) -> Worker:
        """Made on first use, which is in the worker's own process."""
        worker = Worker(settings.database(), settings.timer_filter())
        telemetry.use_error_reporter()
        # multiprocessing runs these when the process ends, and does not run `atexit`.
        Finalize(None, worker.repeated_errors.log_counts, exitpriority=1)
        Finalize(None, telemetry.flush, exitpriority=0)
        return worker

    def _touch_liveness_file(self) -> None:
        """A message that reaches a worker shows that the pusher and the queue work too."""
        if path := settings.liveness_file():
            with self._liveness_outage.survived():
                Path(path).touch()
