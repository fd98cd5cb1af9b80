"""The rows that store_release.py adds for series, failure steps, functions and workflows."""

from datetime import date, datetime, timedelta
from zoneinfo import ZoneInfo

from django.apps import apps
from django.db import connection
from django.db.migrations.state import ProjectState

from statichart_timers.models import TimerJob
from statichart_timers.operations import RenameTimerHost
from statichart_timers.schedules import Cron, Every, WorkingHours
from statichart_timers.testing import TimerClock
from tests.apps.release_1_1.models import Member, Purchase, Review, greet

from .stored_rows import CONTEXT, EVERY_TYPE, FERNET, START, configuration

MINUTE = timedelta(minutes=1)
PARIS = ZoneInfo("Europe/Paris")
OFFICE = WorkingHours(
    {"mon-fri": ["09:00-12:00", "13:00-17:00"]}, tz=PARIS, holidays=["FR", date(2025, 1, 2)]
)


def member(pk):
    return Member.objects.create(pk=pk).timers


def store_under_way():
    """What has already fired at `START`. Store it first, since it moves the clock."""
    with TimerClock(START - 150 * MINUTE) as clock:
        member(1).arm("renew", every=Every("1h", times=4))
        clock.advance("2h")
    with TimerClock(START) as clock:
        Purchase.objects.create(pk=1)
        Purchase.objects.create(pk=2)
        clock.advance("0s")
        Purchase.objects.get(pk=2).send("skip_shipping")
    with TimerClock(START, raise_errors=False) as clock:
        Purchase.objects.create(pk=3, card="expired")
        clock.advance("0s")


def store_waiting(settings):
    """What is left due must not fire meanwhile, so each is stored earlier than the one before."""
    with TimerClock(START) as clock:
        Purchase.objects.get(pk=3).chart_post("close", data="by post")
        Review.objects.create(pk=1)
        Purchase.objects.create(pk=4)

        anchor = datetime(2024, 1, 31, 9, tzinfo=PARIS)
        monthly = Every(months=1, anchor=anchor, tz=PARIS, until=date(2025, 3, 31))
        member(2).arm("renew", every=monthly)
        weekdays = Cron("0 9 * * MON-FRI", tz="America/New_York", times=4, catch_up=False)
        member(3).arm("renew", every=weekdays)
        member(4).arm("renew", every=Every("4h", times=2), calendar=OFFICE)
        (paused := member(5)).arm("renew", after="4h", calendar=OFFICE)
        paused.suspend("renew")

        greet.arm(Member.objects.create(pk=6), after="1h", data="hello")
        greet.arm("a key", after="1h", data="hello")

        Member.objects.create(pk=7)
        TimerJob.objects.arm("release_1_1.guest:7", "renew", after="1h")
        state = ProjectState.from_apps(apps)
        rename = RenameTimerHost("release_1_1.Guest", "release_1_1.Member")
        rename.database_forwards("release_1_1", connection.schema_editor(), state, state)

        settings.STATICHART_TIMERS = configuration(FERNET)
        payload = {"data": EVERY_TYPE, "caller_context": CONTEXT}
        member(8).arm("renew", every=Every(weeks=1, times=2), **payload)
        settings.STATICHART_TIMERS = configuration(None)

    with TimerClock(START - MINUTE) as clock:
        member(9).arm("charge", after="0s", data="9 EUR")
        fire_one(clock)
    with TimerClock(START - 2 * MINUTE) as clock:
        Purchase.objects.create(pk=5)
        fire_one(clock)
    with TimerClock(START - 3 * MINUTE) as clock:
        Purchase.objects.create(pk=6, card="expired")
        fire_one(clock)
    with TimerClock(START - 4 * MINUTE) as clock:
        Purchase.objects.create(pk=7, card="expired")
        fire_one(clock)
        fire_one(clock)
    with TimerClock(START - 40 * MINUTE) as clock:
        # It is overdue when it is suspended, so the suspension has to be remembered.
        (late := member(10)).arm("renew", every=Every("10m", times=4))
    with TimerClock(START - 15 * MINUTE):
        late.suspend("renew")
    with TimerClock(START + MINUTE):
        late.resume("renew")


def fire_one(clock):
    """Fire the first timer that is due, and leave pending what follows from it."""
    next(clock._attempts_until(clock.now()))
