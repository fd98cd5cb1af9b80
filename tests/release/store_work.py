"""The rows that store_release.py adds for long functions, limits, tasks and sagas."""

from datetime import timedelta

from django.core.management import call_command

from statichart_timers.models import TimerJob
from statichart_timers.testing import TimerClock
from tests.apps.release_2_0.background import divide, nightly_job
from tests.apps.release_2_0.models import Basket, Trip, load

from .store_chains import MINUTE, fire_one
from .stored_rows import EVERY_TYPE, FERNET, START, configuration

timers = TimerJob.objects


def store_finished(settings):
    """Store it first, since it moves the clock and prunes."""
    settings.STATICHART_TIMERS = configuration(FERNET)
    with TimerClock(START - timedelta(days=30)) as clock:
        timers.arm("used", "tick", after="0s", delivery="plain", once=True)
        clock.advance("8d")
        call_command("timers_prune", "--older-than", "7d")
    with TimerClock(START - timedelta(days=1), raise_errors=False) as clock:
        load.arm("loaded", after="0s", data=EVERY_TYPE)
        divide.enqueue(6, by=3)
        divide.enqueue(6, by=0)
        Trip.objects.create(pk=1)
        Trip.objects.create(pk=2)
        clock.advance("1h")
    settings.STATICHART_TIMERS = configuration(None)


def store_under_way(settings):
    """As in `store_chains.store_waiting`, each is stored earlier than the one before."""
    with TimerClock(START), nightly_job() as job:
        job.start()
        divide.using(priority=5, run_after=START + 30 * MINUTE).enqueue(1, by=4)
        Basket.objects.create(pk=1)
    settings.STATICHART_TIMERS = configuration(FERNET)
    with TimerClock(START - 50 * MINUTE) as clock:
        Trip.objects.get(pk=2).send("cancel")
        fire_one(clock)
        fire_one(clock)
    settings.STATICHART_TIMERS = configuration(None)
    with TimerClock(START - 60 * MINUTE) as clock:
        Trip.objects.create(pk=3).chart_post("pay", dedup_key="webhook")
        timers.filter(scope="release_2_0.trip:3").update(run_at=START - 61 * MINUTE)
        fire_one(clock)
        fire_one(clock)
    with TimerClock(START - 70 * MINUTE, raise_errors=False) as clock:
        load.arm("half loaded", after="0s", data=EVERY_TYPE)
        fire_one(clock)
    settings.STATICHART_TIMERS = configuration(None, alias="paused")
    timers.pause_delivery("paused")
    settings.STATICHART_TIMERS = configuration(None)
