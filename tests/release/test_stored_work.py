"""What 2.0.0 was first to store: checkpoints, results, marks, pauses, tasks and sagas.

See test_stored.py for the rules, and store_work.py for how these rows came about.
"""

import pytest

from statichart_timers._kinds import kind_of
from statichart_timers.models import TimerJob
from statichart_timers.testing import TimerClock
from tests.apps.release_2_0.background import divide, nightly_job
from tests.apps.release_2_0.models import Basket, Line, Trip

from .stored_rows import EVERY_TYPE, FERNET, START, configuration, upgrade_from

pytestmark = pytest.mark.slow
timers = TimerJob.objects


@pytest.fixture(params=["2.0.0"])
def clock(request, transactional_db, settings):
    upgrade_from(request.param)
    settings.STATICHART_TIMERS = configuration(FERNET)
    with TimerClock(START, raise_errors=False) as clock, nightly_job():
        yield clock


def lines(start):
    found = Line.objects.filter(text__startswith=start).order_by("pk")
    return list(found.values_list("text", flat=True))


def test_checkpoints_results_and_errors_open(clock):
    loaded, half = (timers.get(scope__endswith=f":{key}") for key in ("loaded", "half loaded"))
    assert [repr(loaded.result), repr(half.checkpoint)] == [repr(EVERY_TYPE)] * 2
    assert (half.progress, "ConnectionError: staged" in loaded.last_error) == (0.5, True)
    clock.advance("0s")
    assert repr(timers.get(pk=half.pk).result) == repr(EVERY_TYPE)


def test_a_mark_and_a_pause_hold(clock):
    assert timers.arm("used", "tick", after="0s", delivery="plain", once=True).conflict
    assert timers.unpause_delivery("paused")


def test_tasks_and_a_periodic_job_go_on(clock):
    clock.advance("2d")
    ids = [dict(kind_of(job).describe(job))["result id"] for job in timers.filter(kind="task")]
    done, failed, later = sorted(map(divide.get_result, ids), key=lambda r: (-r.args[0], r.errors))
    assert (done.kwargs, done.return_value) == ({"by": 3}, {"quotient": 2})
    assert failed.errors[0].exception_class is ZeroDivisionError
    assert (later.task.priority, later.return_value) == (5, {"quotient": 0.25})
    assert lines("nightly") == ["nightly"] * 2


def test_sagas_go_on_and_undo_each_call_once(clock):
    Trip.objects.get(pk=1).send("cancel")
    Trip.objects.get(pk=3).chart_post("pay", dedup_key="webhook")
    clock.advance("1h")
    states = [(*trip.active_states,) for trip in Trip.objects.order_by("pk")]
    assert states == [("cancelled",), ("cancelled",), ("paid",)]
    booked = ["booked hotel", "booked flight"]
    undone = [*booked, "gave back ('flight', 'ticket')", "gave back ('hotel', 'ticket')"]
    assert [[text[3:] for text in lines(pk)] for pk in "123"] == [undone, undone, booked]
    assert timers.filter(scope="release_2_0.trip:3", event="pay").count() == 1


def test_an_ecmascript_chart_goes_on_with_its_values_and_its_functions(clock):
    clock.advance("1h")
    assert Basket.objects.get().datamodel["receipt"] == "2.5 since 2025-01-01T12:00:00.123Z"
