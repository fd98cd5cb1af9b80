"""A caller that enqueues tasks, and the audit of those and of the clusters' periodic job."""

import time
import uuid
from collections import Counter

from django.db import transaction

from statichart_timers import Retry
from statichart_timers.models import TimerJob
from tests.apps.plans.models import Entry
from tests.tasks.functions import task

from .callers import Caller

#: What makes a cluster declare the periodic job.
APP, ENV = "tests.apps.jobs", {"REPORT_EVERY": "1s"}
RETRY = Retry(attempts=20, backoff="200ms")  # a cut connection makes a task raise


@task(retry=RETRY)
def note(key):
    Entry.objects.create(kind="note", key=key)


@task(retry=RETRY, atomic=True)
def note_atomically(key):
    note.func(key)


class TaskCaller(Caller):
    def call(self, chance):
        time.sleep(chance.random() / 5)
        chosen = chance.choice([note, note_atomically]).using(priority=chance.randint(-1, 1))
        with transaction.atomic():
            entry = Entry.objects.create(kind=f"for {chosen.name}", key=uuid.uuid4().hex)
            chosen.enqueue(entry.key)
            transaction.set_rollback(chance.random() < 0.1)
        return True


def wrongs_of_tasks():
    """An ordinary task runs at least once, and an atomic one exactly once."""
    runs = Counter(Entry.objects.filter(kind="note").values_list("key", flat=True))
    asked = Entry.objects.filter(kind__startswith="for ")
    kinds = dict(asked.values_list("key", "kind"))
    return {
        "tasks: lost": [key for key in kinds if not runs[key]],
        "tasks: ran after a rollback": [key for key in runs if key not in kinds],
        "tasks: atomic, and ran twice": [
            key for key, kind in kinds.items() if kind.endswith("atomically") and runs[key] > 1
        ],
    }


def end_periodic_job():
    """Return what was wrong with it. However often clusters start, there is one series."""
    timers = TimerJob.objects.filter(kind="periodic")
    live = list(timers.filter(finished_at=None).values_list("pk", flat=True))
    TimerJob.objects.cancel("periodic:report", "periodic")
    due = Counter(timers.filter(state="delivered").values_list("due_at", flat=True))
    return {
        "periodic: not one live timer": [live] * (len(live) != 1),
        "periodic: ran twice": [at for at, count in due.items() if count > 1],
    }
