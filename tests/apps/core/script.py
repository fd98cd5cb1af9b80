"""A backend that does what each timer's data says, so that a test can stage a delivery anywhere."""

import builtins
import ctypes
import os
import signal
import time
from datetime import timedelta
from pathlib import Path

from django.db import connections, transaction

from statichart_timers import Delivered, DeliveryBackend, Discarded, Snooze, current_timer
from statichart_timers.models import TimerJob
from tests.support.waiting import wait_until

from .models import Effect


class ScriptDelivery(DeliveryBackend):
    """Writes an `Effect`, then takes each step: a list of a method's name and its arguments."""

    def deliver(self, scope, effect):
        job = current_timer()
        Effect.objects.using(job._state.db).create(scope=scope, job_id=job.pk, at=time.time())
        for name, *arguments in effect.data or []:
            if (answer := getattr(self, name)(*arguments)) is not None:
                return answer
        return Delivered()

    def first_time(self, name, *arguments):
        return getattr(self, name)(*arguments) if current_timer().attempts == 1 else None

    def second_time(self, name, *arguments):
        return getattr(self, name)(*arguments) if current_timer().attempts == 2 else None

    def gate(self, path):
        """Write our pid to the file, and wait for the test to remove it."""
        Path(f"{path}.new").write_text(str(os.getpid()))
        Path(f"{path}.new").rename(path)
        wait_until(lambda: not Path(path).exists(), timeout=120)

    def note(self, path):
        """An effect outside the database."""
        with open(path, "a") as notes:
            print(os.getpid(), file=notes)

    def sleep(self, seconds):
        time.sleep(seconds)

    def sleep_through_alarms(self, seconds):
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            try:
                time.sleep(0.01)
            except BaseException:
                continue

    def stuck_in_c(self):
        """A call that ignores signals and keeps the GIL."""
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGALRM])
        ctypes.PyDLL(None).sleep(600)

    def sql(self, statement):
        with connections[current_timer()._state.db].cursor() as cursor:
            cursor.execute(statement)

    def write_to(self, database):
        Effect.objects.using(database).create(scope="elsewhere", job_id=0, at=time.time())

    def swallow(self, name, *arguments):
        try:
            getattr(self, name)(*arguments)
        except Exception:
            return

    def throw(self, kind="RuntimeError", message="boom"):
        raise getattr(builtins, kind)(message)

    def die(self):
        os.kill(os.getpid(), signal.SIGKILL)

    def exit(self):
        os._exit(0)

    def segfault(self):
        ctypes.string_at(0)

    def spin(self):
        while True:
            pass

    def reconnect(self):
        connections[current_timer()._state.db].close()
        Effect.objects.create(scope="after reconnecting", job_id=0, at=time.time())

    def dangle(self):
        """Break a foreign key, which only the commit finds out."""
        Effect.objects.update(device_id=404)

    def cancel(self, send_id):
        TimerJob.objects.cancel(current_timer().scope, send_id)

    def after_commit(self, name, *arguments):
        transaction.on_commit(lambda: getattr(self, name)(*arguments))

    def snooze(self, delay):
        return Snooze(delay)

    def discard(self, status):
        return Discarded(status)

    def answer(self, value):
        return value


def at_once(attempts):
    """A BACKOFF."""
    return timedelta(0)
