"""Our changes to django-q2's guard (its `Sentinel`), made before it starts any process."""

import time
from typing import Any

from django_q.cluster import Sentinel, get_mp_context
from django_q.status import Stat
from django_q.worker import worker

from .locks import process_lock
from .pusher import run_pusher
from .queues import Activity, ResultQueue, StopFlag, TaskQueue
from .worker import WorkerInbox


def extend_guards_of(broker_class: type) -> None:
    """Make each cluster fire timers if its broker is a `broker_class`. Others stay as they are.

    A guard imports its broker's module just before it starts, and django-q2 has no hook there.
    """
    stock_start = Sentinel.start

    def start(sentinel: Any) -> None:
        if isinstance(sentinel.broker, broker_class):
            GuardExtension(sentinel).install()
        stock_start(sentinel)

    Sentinel.start = start


class GuardExtension:
    def __init__(self, sentinel: Any) -> None:
        self._sentinel = sentinel
        self._stock_stop = sentinel.stop
        self._tasks = TaskQueue(sentinel.pool_size)
        self._stopping = StopFlag()
        self._seats: list[Any] = [None] * sentinel.pool_size  # the worker process in each

    def install(self) -> None:
        sentinel = self._sentinel
        sentinel.task_queue = self._tasks
        sentinel.result_queue = ResultQueue()
        sentinel.event_out = self._stopping
        sentinel.spawn_pusher = self._spawn_pusher
        sentinel.spawn_worker = self._spawn_worker
        sentinel.stop = self._stop

    def _spawn_pusher(self) -> Any:
        sentinel = self._sentinel
        return sentinel.spawn_process(run_pusher, self._tasks, self._stopping, sentinel.broker)

    def _spawn_worker(self) -> None:
        sentinel = self._sentinel
        seat = next(n for n, process in enumerate(self._seats) if process not in sentinel.pool)
        self._tasks.set_activity(seat, Activity.AWAY)
        # The guard takes this value's lock in every cycle, so it must not die with the worker.
        countdown = get_mp_context().Value("f", -1, lock=process_lock())
        inbox = WorkerInbox(self._tasks, seat, self._stopping, countdown)
        self._seats[seat] = sentinel.spawn_process(
            worker, inbox, sentinel.result_queue, countdown, sentinel.timeout
        )

    def _stop(self) -> None:
        """Finish the fetched tasks first, and go on replacing processes meanwhile.

        django-q2 replaces none once it is stopping, so it hangs if its workers are recycled.
        """
        sentinel = self._sentinel
        self._stopping.set()
        while True:
            for process in [*sentinel.pool, sentinel.monitor]:
                if not process.is_alive():
                    sentinel.reincarnate(process)
            if not self._has_work():
                break
            Stat(sentinel).save()
            time.sleep(0.05)
        self._stock_stop()

    def _has_work(self) -> bool:
        return (
            self._sentinel.pusher.is_alive()
            # The count alone may include a task that was lost with a process.
            or (not self._tasks.empty() and self._tasks.has_data())
            or any(map(self._tasks.is_working, range(len(self._seats))))
        )
