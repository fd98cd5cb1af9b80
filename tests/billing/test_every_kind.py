"""Retries, giving up, series and calendars are the same for each kind of timer."""

from types import SimpleNamespace

import pytest

from statichart_timers import Failure, InvalidTimer
from statichart_timers.models import TimerJob
from statichart_timers.schedules import Every, WorkingHours
from tests.apps.plans.functions import charge
from tests.apps.plans.models import Plan, TimedPlan

from .entries import entries, january, states

timers = TimerJob.objects
OFFICE = WorkingHours({"mon-fri": "09:00-17:00"}, tz="UTC")


@pytest.fixture(params=["handler", "function", "transition"])
def kind(request, clock, monkeypatch):
    """A `row`, and how to `arm` and `cancel` its timer of this kind."""
    row = (TimedPlan if request.param == "transition" else Plan).objects.create()

    def enter(state, timing=None):
        monkeypatch.setattr(TimedPlan, "timing", timing)
        row.state = state
        row.save()

    arm, cancel = {
        "handler": (
            lambda **when: row.timers.arm("charge", **when),
            lambda: row.timers.cancel("charge"),
        ),
        "function": (lambda **when: charge.arm(row, **when), lambda: charge.cancel(row)),
        "transition": (
            lambda **when: enter("series" if "every" in when else "once", when),
            lambda: enter("closed"),
        ),
    }[request.param]
    return SimpleNamespace(row=row, will=row.will, arm=arm, cancel=cancel)


def test_a_retry_sets_the_attempts_and_its_last_wait_repeats(clock, kind):
    kind.will(["throw"]), kind.arm(after="0s")
    fired = clock.advance("1d")
    tries = [january(7, 9), january(7, 9, 1), january(7, 10, 1), january(7, 11, 1)]
    assert [job.attempted_at for job in fired] == [*tries, tries[-1]]
    assert [detail[:3] for detail in entries("detail")] == [["RuntimeError", "boom", 4]]


def test_the_writes_of_a_retry_that_succeeds_land_once(clock, kind):
    kind.will(["first_time", "throw"]), kind.arm(after="0s")
    assert [job.state for job in clock.advance("1d")] == ["retryable", "delivered"]
    assert entries() == ["charge"]


def test_an_error_to_give_up_on_fails_the_timer_at_once(clock, kind):
    kind.will(["decline"]), kind.arm(after="1h")
    failed, step = clock.advance("1d")
    assert (failed.state, step.state) == ("failed", "delivered")
    assert step.failure == Failure("CardDeclined", "no funds", 1)
    assert entries("key") == [step.idempotency_key] != [failed.idempotency_key]


def test_a_failure_step_checks_that_the_row_is_live(clock, kind):
    kind.will(["decline"], on_failure=[["snooze", "1h"]]), kind.arm(after="0s")
    clock.advance("1s")
    type(kind.row).objects.update(status="closed")
    [step] = clock.advance("1h")
    assert (step.state, step.discard_status, entries()) == ("discarded", "closed", [])


def test_a_cancel_stops_a_pending_failure_step(clock, kind):
    kind.will(["decline"], on_failure=[["snooze", "1h"]]), kind.arm(after="0s")
    clock.advance("1s")
    kind.will(), kind.cancel()
    clock.advance("1d")
    assert (entries(), states(kind.row)) == ([], ["failed", "cancelled"])


def test_months_are_counted_from_the_anchor_and_each_occurrence_has_its_own_key(clock, kind):
    kind.arm(every=Every(months=1, anchor=january(31), tz="UTC", times=3))
    fired = clock.advance("400d")
    assert [(at.month, at.day) for at in entries("at")] == [(1, 31), (2, 28), (3, 31)]
    assert entries("key") == list(dict.fromkeys(job.idempotency_key for job in fired))
    assert states(kind.row) == ["delivered"] * 3


def test_retries_and_snoozes_do_not_move_the_later_occurrences(clock, kind):
    kind.will(["first_time", "throw"]), kind.arm(every="1h")
    clock.advance("61m")
    kind.will(["snooze", "10m"])
    clock.advance("1h")
    kind.will()
    clock.advance("1h")
    assert entries("at") == [january(7, 10, 1), january(7, 11, 10), january(7, 12)]


def test_a_series_goes_on_after_its_failure_handler_until_it_is_cancelled(clock, kind):
    kind.will(["decline"]), kind.arm(every="1d")
    clock.advance("2d")
    assert (entries(), timers.pending().get().due_at) == (["gave up"] * 2, january(10))
    kind.cancel()
    assert clock.advance("9d") == []


@pytest.mark.parametrize("steps", [[], [["decline"]]], ids=["delivered", "handed over"])
def test_an_occurrence_that_is_rescheduled_past_later_ones_skips_them(clock, kind, steps):
    kind.will(*steps), kind.arm(every="1h")
    timers.all().reschedule(at=january(7, 13, 30))
    clock.advance_to(january(7, 15))
    assert entries("at") == [january(7, 13, 30), january(7, 14), january(7, 15)]


def test_a_discard_ends_a_series(clock, kind):
    kind.will(["discard", "over"]), kind.arm(every="1h")
    assert [job.discard_status for job in clock.advance("1d")] == ["over"]
    assert timers.count() == 1


def test_a_suspended_timer_keeps_its_working_time_through_a_save(clock, kind):
    kind.arm(after="4h", calendar=OFFICE)
    clock.advance("1h")
    timers.all().suspend()
    clock.advance("5h")
    kind.row.save()
    timers.all().resume(keep_remaining=True)
    assert [job.due_at for job in clock.advance("9d")] == [january(8, 10)]


def test_days_are_refused_under_a_calendar(kind):
    with pytest.raises(InvalidTimer, match="in hours"):
        kind.arm(after="2d", calendar=OFFICE)
