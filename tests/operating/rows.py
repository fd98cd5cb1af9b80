"""Timers in any state, with no worker needed to get them there."""

import json
from datetime import timedelta
from io import StringIO
from itertools import count

from django.core.management import call_command
from django.utils import timezone

from statichart_timers.models import TimerJob, TimerState
from tests.support.timers import effect

FINISHED = ("delivered", "discarded", "cancelled", "failed")
_ordinals = count(1000)  # clear of those that a test chooses


def timer(scope="s", state="scheduled", *, due_in=3600, data=None, context=None, **columns):
    """`due_in` is in seconds. A finished timer finished when it was due."""
    timers = TimerJob.objects.db_manager(columns.pop("using", None))
    job = timers.schedule(scope, effect(ordinal=next(_ordinals), data=data, caller_context=context))
    due = timezone.now() + timedelta(seconds=due_in)
    values = {"state": state, "due_at": due, "run_at": due, "created_at": min(due, job.created_at)}
    if state in FINISHED:
        values["finished_at"] = min(due, timezone.now())
    if state in ("retryable", "executing", "delivered", "discarded", "failed"):
        values |= {"attempts": 1, "attempted_at": min(due, timezone.now())}
    if state == "suspended":
        values["suspended_at"] = timezone.now()
    timers.filter(pk=job.pk).update(**values | columns)
    return timers.get(pk=job.pk)


def one_of_each(**options):
    """Each has its state for a scope."""
    return {state: timer(state, state, **options) for state in TimerState.values}


def states():
    return dict(TimerJob.objects.values_list("scope", "state"))


def run(*arguments, **options):
    call_command(*arguments, stdout=(output := StringIO()), **{"stderr": StringIO(), **options})
    return output.getvalue()


def report(*arguments, **options):
    return json.loads(run(*arguments, "--json", **options))
