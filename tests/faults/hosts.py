"""What hosts do around django-q2. A cluster gets one by naming its broker as `broker_class`."""

import os
import signal
import time
from pathlib import Path

from django_q import signals
from django_q.brokers import Broker
from django_q.brokers.orm import ORM
from django_q.conf import Conf

from statichart_timers.broker import TimerBrokerMixin
from statichart_timers.signals import timer_failed
from tests.apps.core.models import Effect

RECORD = "tests.apps.core.tasks.record"


def recorded(name):
    return Effect.objects.filter(scope=name).count()


def echo(value):
    """A task whose result is as large as its argument."""
    return value


def read_own_key(task, **_):
    return task["request_id"]


def die_if_asked(task, **_):
    if task["name"] == "fatal":
        os.kill(os.getpid(), signal.SIGKILL)


class WithReceivers(TimerBrokerMixin, ORM):
    def ping(self):  # the guard calls it before it starts any process
        for each in signals.pre_execute, signals.post_execute_in_worker, signals.post_execute:
            each.connect(read_own_key)


class DyingUnderTheGuardsLock(TimerBrokerMixin, ORM):
    def ping(self):
        signals.post_execute_in_worker.connect(die_if_asked)


def die_after_a_failure(job, **_):
    print("Dying after a failure", flush=True)
    os.kill(os.getpid(), signal.SIGKILL)


class DyingAfterAFailure(TimerBrokerMixin, ORM):
    def ping(self):
        timer_failed.connect(die_after_a_failure)


class SlowORM(ORM):
    """As a hosted queue with long polling: a fetch waits at the server until a task comes."""

    def dequeue(self):
        while not (tasks := super().dequeue()):
            pass
        return tasks


class LongPolling(TimerBrokerMixin, SlowORM):
    pass


class EmptyHostedQueue(Broker):
    """Notes each request that would be billed. A fetch takes `Q_CLUSTER["wait"]` seconds."""

    def dequeue(self):
        self._note("fetch")
        time.sleep(Conf.conf["wait"])

    def queue_size(self):
        self._note("size")
        return 0

    def _note(self, request):
        with Path(Conf.conf["requests"]).open("a") as notes:
            print(request, time.monotonic(), file=notes)


class Hosted(TimerBrokerMixin, EmptyHostedQueue):
    pass
