"""What hosts do around django-q2. A cluster gets one by naming its broker as `broker_class`."""

import multiprocessing
import os
import signal
import sys
import time
from multiprocessing import synchronize

from django_q import cluster, signals
from django_q.brokers.orm import ORM
from django_q.conf import Conf
from django_q.queues import Queue

from statichart_timers._cluster.guard import TimerProcesses
from statichart_timers._store.postgresql import PostgreSQLStore
from statichart_timers.broker import TimerBrokerMixin
from statichart_timers.signals import timer_failed
from tests.apps.core.models import Effect

RECORD = "tests.apps.core.tasks.record"


def recorded(name):
    return Effect.objects.filter(scope=name).count()


def read_own_key(task, **_):
    return task["request_id"]


class WithReceivers(TimerBrokerMixin, ORM):
    def ping(self):  # the guard calls it before it starts any process
        for each in signals.pre_execute, signals.post_execute_in_worker, signals.post_execute:
            each.connect(read_own_key)


def die_after_a_failure(job, **_):
    print("Dying after a failure", flush=True)
    os.kill(os.getpid(), signal.SIGKILL)


class DyingAfterAFailure(TimerBrokerMixin, ORM):
    def ping(self):
        timer_failed.connect(die_after_a_failure)


def note_spawn(proc_name, **_):
    print(f"post_spawn in {proc_name} at {os.getpid()}", flush=True)


class NotingSpawns(TimerBrokerMixin, ORM):
    def ping(self):
        signals.post_spawn.connect(note_spawn)


class WithStartMethod(TimerBrokerMixin, ORM):
    """django-q2 forks wherever it can. Elsewhere its guard uses the platform's method, as here."""

    def ping(self):
        method = Conf.conf["start_method"]
        multiprocessing.set_start_method(method, force=True)
        cluster.get_mp_context = multiprocessing.get_context
        guard = sys._getframe(1).f_locals["self"]
        guard.task_queue, guard.result_queue = Queue(), Queue()
        guard.event_out = multiprocessing.Event()


class UsingTheDatabase(TimerBrokerMixin, ORM):
    """The guard has a connection when it starts its processes, as it has after a schedule."""

    def ping(self):
        Effect.objects.exists()


class WithTheClockSetBack(TimerBrokerMixin, ORM):
    """After a step back of 8 s, a wait with a deadline on the wall clock lasts so much longer."""

    def ping(self):
        now, wait, started = time.time, synchronize.Condition.wait, time.monotonic()
        time.time = lambda: now() - 8 * (time.monotonic() > started + 0.5)
        synchronize.Condition.wait = lambda self, timeout=None: wait(self, timeout and timeout + 8)


class NotingLooks(TimerBrokerMixin, ORM):
    def ping(self):
        upcoming = PostgreSQLStore.upcoming
        PostgreSQLStore.upcoming = lambda *given: print("a look", flush=True) or upcoming(*given)


class WithAHastyGuard(TimerBrokerMixin, ORM):
    """The guard looks at schedules when its cycles add up to 30 s. Here each counts as that."""

    def ping(self):
        Conf.GUARD_CYCLE, wait = 30, TimerProcesses.wait
        TimerProcesses.wait = lambda self, timeout: wait(self, 0.5)
