"""An `async def` handler has the guarantees of any other."""

import asyncio
import threading
import time

import pytest
from asgiref.sync import sync_to_async

from statichart_timers import Discarded, current_timer
from statichart_timers.models import TimerJob
from tests.apps.couriers.models import Parcel
from tests.support.sql import sql
from tests.support.timers import fire, fresh, in_thread

pytestmark = [pytest.mark.django_db(transaction=True), pytest.mark.pairing]


@pytest.fixture
def track(settings, monkeypatch):
    """Fire a handler that saves its row and then awaits `go_on(row)`. Return the timer."""

    def run(go_on, timeout=60):
        settings.STATICHART_TIMERS = {"DELIVERIES": {"gateway": {"TIMEOUT": timeout}}}
        monkeypatch.setattr(Parcel, "go_on", go_on)
        job = Parcel.objects.create().timers.arm("track", after="0s")
        fire()
        return fresh(job)

    return run


def notes():
    return list(Parcel.objects.order_by("pk").values_list("notes", flat=True))


def test_its_writes_commit_with_the_timer_and_not_before(track):
    seen_by_others = []

    async def go_on(parcel):
        await parcel.timers.aarm("track", after="1h", send_id="again")
        seen_by_others.extend(await asyncio.wrap_future(in_thread(notes)))

    assert track(go_on).state == "delivered"
    assert (seen_by_others, notes()) == ([""], ["tracked"])
    assert Parcel.objects.get().timers.due_at("again")


def test_an_error_rolls_its_writes_back(track):
    async def go_on(parcel):
        await asyncio.gather(Parcel.objects.acreate(), Parcel.objects.acreate())
        raise RuntimeError("no answer")

    job = track(go_on)
    assert (job.state, notes()) == ("retryable", [""])
    assert "RuntimeError: no answer" in job.last_error


def test_it_knows_its_timer_and_its_answer_counts(track):
    async def go_on(parcel):
        in_orm_call = await sync_to_async(current_timer)()
        return Discarded(f"{current_timer().pk} {in_orm_call.pk}")

    job = track(go_on)
    assert (job.state, job.discard_status) == ("discarded", f"{job.pk} {job.pk}")


def waits(parcel):
    return asyncio.sleep(100)


def blocks_in_the_timers_thread(parcel):
    return sync_to_async(time.sleep)(100)


def queries(parcel):
    return sync_to_async(sql)("SELECT pg_sleep(100)")


@pytest.mark.parametrize("reaction", ["none", "writes while unwinding", "goes on"])
@pytest.mark.parametrize(
    "stuck",
    [waits, blocks_in_the_timers_thread, pytest.param(queries, marks=pytest.mark.postgresql)],
)
def test_a_timeout_ends_it_and_none_of_its_writes_land(stuck, reaction, track):
    ended = threading.Event()

    async def go_on(parcel):
        try:
            try:
                await stuck(parcel)
            except BaseException:
                if reaction == "writes while unwinding":
                    await Parcel.objects.acreate(notes="late")
                if reaction != "goes on":
                    raise
            await Parcel.objects.acreate(notes="late")
        finally:
            ended.set()

    job = track(go_on, timeout=1)
    assert ended.is_set()
    assert (job.state, job.attempts, notes()) == ("retryable", 1, [""])
    # A handler that goes on after its query was cancelled fails on the aborted transaction.
    assert "outlasted its timeout of 1 s" in job.last_error or reaction == "goes on"

    async def succeed(parcel):
        pass

    TimerJob.objects.all().cancel_pending()
    assert (track(succeed).state, notes()) == ("delivered", ["", "tracked"])
