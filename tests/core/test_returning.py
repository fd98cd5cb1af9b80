"""To return is to succeed, and an error is known by its real type."""

import asyncio
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from statichart_timers import Retry, Snooze, timer_function
from statichart_timers.deliveries import sessions
from statichart_timers.models import TimerJob
from tests.apps.coupons.models import Coupon
from tests.apps.fsm_libraries.models import Offer, TrackedOffer

pytestmark = pytest.mark.django_db


@timer_function(retry=Retry(attempts=5, backoff=lambda n: 60 * n, give_up_on=KeyError))
async def call(key, event):
    async def fail(error):
        raise error

    if event.data == "cancelled":
        raise asyncio.CancelledError
    async with asyncio.TaskGroup() as group:
        group.create_task(fail(OSError("down")))
        if event.data == "declined":
            group.create_task(fail(KeyError("declined")))


@call.on_failure
def call_failed(key, event, failure):
    pass


@timer_function
def echo(key, event):
    pass


@pytest.fixture(params=["handler", "batch handler", "failure handler", "function", "session"])
def returning(request, timer_clock, monkeypatch, settings):
    """Fire one timer whose code is `code`, and return it."""
    timer_clock.raise_errors = False
    settings.STATICHART_TIMERS = {
        "DELIVERIES": {
            "bulk": {"MAX_ATTEMPTS": 1},
            "live": {"BACKEND": "statichart_timers.deliveries.SessionDelivery"},
        }
    }

    def run(code):
        row = Coupon.objects.create()
        match request.param:
            case "handler":
                monkeypatch.setattr(Coupon, "one", code)
                row.timers.arm("one", after="0s")
            case "batch handler":
                monkeypatch.setattr(Coupon, "many", classmethod(code))
                row.timers.arm("many", after="0s", delivery="default")
            case "failure handler":
                monkeypatch.setattr(Coupon, "give_up", code)
                row.timers.arm("many", after="0s", data=[["throw"]])
            case "function":
                monkeypatch.setattr(echo, "_function", code)
                echo.arm("key", after="0s")
            case "session":
                sessions.register(
                    "s", SimpleNamespace(timer_status=lambda: "active", on_timer=code)
                )
                stack.callback(sessions.unregister, "s")
                TimerJob.objects.arm("s", "e", after="0s", delivery="live")
        return timer_clock.advance("0s")[-1]

    with ExitStack() as stack:
        yield run


@pytest.mark.parametrize("value", [1, False, {"id": "ch_1"}])
def test_any_value_is_success(returning, value):
    job = returning(lambda *_: value)
    assert (job.state, job.attempts) == ("delivered", 1)


def test_a_snooze_is_no_success(returning):
    assert returning(lambda *_: Snooze("1h")).state == "scheduled"


def yields(*_):
    yield


async def yields_asynchronously(*_):
    yield


@pytest.mark.parametrize(
    ("code", "text"),
    [(yields, "has not run"), (yields_asynchronously, "has not run"), (lambda *_: Snooze, "class")],
)
def test_code_that_has_not_run_or_has_not_answered_is_no_success(returning, code, text):
    job = returning(code)
    assert (job.state in ("retryable", "failed"), text in job.last_error) == (True, True)


@pytest.mark.parametrize(("code", "state"), [(lambda _: 1, "delivered"), (yields, "retryable")])
def test_a_timed_transition_is_taken_only_if_its_method_has_run(
    code, state, timer_clock, monkeypatch
):
    timer_clock.raise_errors = False
    row = TrackedOffer.objects.create()
    monkeypatch.setattr(TrackedOffer, "lapse", lambda self: (Offer.lapse(self), code(self))[1])
    assert [job.state for job in timer_clock.advance("1d")] == [state]
    is_taken = TrackedOffer.objects.get(pk=row.pk).state == "lapsed"
    assert is_taken == (state == "delivered")


def test_an_error_to_give_up_on_is_found_in_a_task_group(timer_clock):
    timer_clock.raise_errors = False
    call.arm("key", after="0s", data="declined")
    failed, step = timer_clock.advance("1d")
    assert (failed.state, failed.attempts) == ("failed", 1)
    assert (step.failure.error_type, step.failure.message) == ("KeyError", "'declined'")


@pytest.mark.parametrize(("data", "name"), [(None, "OSError"), ("cancelled", "CancelledError")])
def test_any_other_error_of_an_async_handler_is_retried_and_named(timer_clock, data, name):
    timer_clock.raise_errors = False
    call.arm("key", after="0s", data=data)
    failure = timer_clock.advance("1d")[-1].failure
    assert (failure.error_type, failure.attempts) == (name, 5)


def test_a_backoff_that_gives_a_number_is_blamed_on_its_retry(timer_clock, caplog):
    timer_clock.raise_errors = False
    call.arm("key", after="0s")
    timer_clock.advance("0s")
    assert f"The backoff in the Retry of {call.name!r} failed" in caplog.text
    assert "It must return a timedelta." in caplog.text
