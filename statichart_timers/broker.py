"""The django-q2 broker that makes a stock `qcluster` fire timers.

It stores nothing. When timers come due, it hands the cluster in-memory tasks that drain them.
"""

import time
import uuid
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from django.db import connections, router
from django.dispatch import receiver
from django.utils import timezone
from django.utils.module_loading import import_string
from django_q.conf import Conf
from django_q.signals import pre_execute
from django_q.signing import SignedPackage

from ._worker.loop import POLL, Worker, cluster_filter
from ._worker.outage import Outage
from ._worker.poller import DuePoller
from .models import TimerJob

__all__ = ["TimerBroker", "TimerBrokerMixin"]

_DRAIN = 1.0  # seconds, after which the host's tasks and a shutdown get their turn
_SHARED_DRAIN = 0.25  # the same, while the host's tasks are waiting
_LEAD = POLL + 0.02  # a worker is called this early, and sleeps until the timer is due
_LONGEST_HOST_PAUSE = 30.0  # between tries, while the host's broker is down
_PING_EVERY = 5.0  # seconds without a task, after which a worker is asked for a sign of life

_Task = tuple[Any, str]


class TimerBrokerMixin:
    """Adds timers to a broker class: `class MyBroker(TimerBrokerMixin, SomeBroker)`."""

    _next_host_poll = 0.0
    _host_is_busy = False
    _next_ping = 0.0

    def dequeue(self) -> list[_Task]:
        # q2's ORM broker closes connections at `CONN_MAX_AGE` before each poll, which would
        # have the pusher reconnect several times a second.
        for connection in connections.all(initialized_only=True):
            connection.close_at = None
        tasks = [*self._host_tasks(), *self._drain_tasks()]
        if _liveness_file() and (tasks or time.monotonic() >= self._next_ping):
            self._next_ping = time.monotonic() + _PING_EVERY
            tasks = tasks or [(None, _task("_ping"))]
        if not tasks and not self._host_is_busy:
            time.sleep(max(0, min(self._poller.next_look - time.monotonic(), POLL)))
        return tasks

    def _host_tasks(self) -> list[_Task]:
        began = time.monotonic()
        if not self._host_is_busy and began < self._next_host_poll:
            return []
        self._next_host_poll = began + Conf.POLL
        tasks: list[_Task] = []
        with self._host_outage.survived():  # an error would cost ten seconds and the pusher
            stock: Any = super()
            # A stock `dequeue` blocks on an empty queue. The hosted queues report their size
            # late and bill for it, so they are simply asked.
            if Conf.IRON_MQ or isinstance(Conf.SQS, dict) or stock.queue_size() != 0:
                tasks = stock.dequeue() or []
        if self._host_outage.is_on:
            # Redis's client takes seconds to give up, and no timer is looked for meanwhile.
            self._next_host_poll += min(10 * (time.monotonic() - began), _LONGEST_HOST_PAUSE)
        self._host_is_busy = bool(tasks)
        return tasks

    def _drain_tasks(self) -> list[_Task]:
        seconds, lead = (_SHARED_DRAIN, 0) if self._host_is_busy else (_DRAIN, _LEAD)
        wanted = self._poller.workers_wanted(within=lead)
        return [(None, _task("_drain", time.monotonic(), seconds, lead)) for _ in range(wanted)]

    @cached_property
    def _poller(self) -> DuePoller:
        worker = _worker()
        return DuePoller(worker.database, worker.timer_filter, Conf.WORKERS)

    @cached_property
    def _host_outage(self) -> Outage:
        return Outage("fetch django-q2's own tasks")


def _stock_broker() -> Any:
    """The class that `django_q.brokers.get_broker` would pick without a `broker_class`."""
    for configured, path in (
        (Conf.IRON_MQ, "ironmq.IronMQBroker"),
        (isinstance(Conf.SQS, dict), "aws_sqs.Sqs"),
        (Conf.ORM, "orm.ORM"),
        (Conf.MONGO, "mongo.Mongo"),
    ):
        if configured:
            return import_string(f"django_q.brokers.{path}")
    return import_string("django_q.brokers.redis_broker.Redis")


class TimerBroker(TimerBrokerMixin, _stock_broker()):  # type: ignore[misc]
    """Fires timers, and carries the host's tasks on the broker that `Q_CLUSTER` selects."""


def _task(function: str, *args: object) -> str:
    task = {
        "id": uuid.uuid4().hex,
        "name": "timers",
        "func": f"{__name__}.{function}",
        "args": args,
        "kwargs": {},
        "started": timezone.now(),
        "save": False,
        "timeout": -1,  # turns off q2's alarm and its guard: each delivery has its own timeout
    }
    return str(SignedPackage.dumps(task))


@cache
def _worker() -> Worker:
    database = Conf.conf.get("timer_database") or router.db_for_write(TimerJob)
    return Worker(database, cluster_filter(Conf.conf.get("timer_queues")))


_last_drain_ended = float("-inf")


def _drain(made_at: float, seconds: float, lead: float) -> None:
    """The task itself, in a q2 worker."""
    global _last_drain_ended
    # Dropping tasks that queued behind our own drain bounds a shutdown. A live pusher sends more.
    if made_at < _last_drain_ended - _DRAIN:
        return
    _worker().try_drain(seconds, linger=made_at + lead - time.monotonic())
    _last_drain_ended = time.monotonic()


def _liveness_file() -> Any:
    return Conf.conf.get("timer_liveness_file")


def _ping() -> None:
    """A task for an idle cluster, so that `_show_life` runs. It asks nothing of the database."""


_liveness_outage = Outage("touch the timer_liveness_file")


@receiver(pre_execute)
def _show_life(*, task: dict[str, Any], **_: object) -> None:
    """A task that reaches a worker shows that the pusher and the queue between them work too."""
    if _liveness_file() and not task.get("sync"):
        with _liveness_outage.survived():
            Path(_liveness_file()).touch()
