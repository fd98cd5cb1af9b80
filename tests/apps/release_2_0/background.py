"""Its tasks and its periodic job. Not `tasks.py`, where every cluster would find the job."""

from contextlib import contextmanager
from unittest.mock import patch

from statichart_timers import periodic
from tests.tasks.functions import task

from .models import write


@task
def divide(number, *, by):
    return {"quotient": number / by}


@contextmanager
def nightly_job():
    with patch.dict("statichart_timers._tasks.periodic._registry"):
        declare = periodic(cron="0 3 * * *", tz="Europe/Paris", name="release.nightly")
        yield declare(lambda: write("nightly"))
