"""Working time, and the calls that pause and move a row's timers."""

from datetime import timedelta

import pytest
from asgiref.sync import async_to_sync

from statichart_timers import InvalidTimer
from statichart_timers.models import TimerJob
from statichart_timers.schedules import Every, WorkingHours

from .entries import entries, january, states

OFFICE = WorkingHours({"mon-fri": "09:00-17:00"}, tz="UTC", holidays=["2030-01-08"])
HOUR = timedelta(hours=1)


def test_after_is_working_time(clock, plan):
    job = plan.timers.arm("renew", after="10h", calendar=OFFICE)
    assert (job.due_at, job.calendar) == (january(9, 11), OFFICE)
    clock.advance("12h")
    assert plan.timers.remaining("renew") == 2 * HOUR
    clock.advance("9d")
    assert (entries("at"), plan.timers.remaining("renew")) == ([january(9, 11)], None)


@pytest.mark.parametrize(("calendar", "due"), [(OFFICE, january(9, 10)), (None, january(7, 18))])
def test_the_remaining_time_stands_still_while_suspended(clock, plan, calendar, due):
    plan.timers.arm("renew", after="4h", calendar=calendar)
    clock.advance("1h")
    plan.timers.suspend("renew")
    clock.advance("5h")
    assert plan.timers.remaining("renew") == 3 * HOUR
    assert plan.timers.resume("renew", keep_remaining=True) == 1
    assert (plan.timers.remaining("renew"), plan.timers.due_at("renew")) == (3 * HOUR, due)
    clock.advance("9d")
    assert entries("at") == [due]


def test_resuming_keeps_the_deadline_unless_asked(clock, plan):
    plan.timers.arm("renew", after="4h", calendar=OFFICE)
    plan.timers.suspend("renew")
    clock.advance("5h")
    plan.timers.resume("renew")
    assert plan.timers.remaining("renew") == timedelta(0)
    assert [job.due_at for job in clock.advance("0s")] == [january(7, 13)]


def test_a_series_can_repeat_in_working_time(clock, plan):
    plan.timers.arm("renew", every="3h", calendar=OFFICE)
    clock.advance_to(january(9, 17))
    assert entries("at") == [january(7, 12), january(7, 15), *(january(9, h) for h in (10, 13, 16))]


def test_an_interval_of_whole_days_is_working_time_if_it_is_written_in_hours(clock, plan):
    job = plan.timers.arm("renew", every=Every("48h"), calendar=OFFICE)
    assert (job.due_at, str(job.rule)) == (january(15, 17), "every 48 hours")


def test_working_time_counts_from_the_anchor_after_a_first_time_of_its_own(clock, plan):
    rule = Every("3h", anchor=january(7, 9))
    plan.timers.arm("renew", at=january(7, 10), every=rule, calendar=OFFICE)
    assert [job.due_at.hour for job in clock.advance("8h")] == [10, 12, 15]


def test_reschedule_counts_each_timer_by_its_own_calendar(clock, plan):
    plan.timers.arm("renew", after="7h", calendar=OFFICE)
    plan.timers.arm("charge", after="7h")
    plan.timers.arm("charge once", after="7h", every="1d")
    assert TimerJob.objects.filter(due_at__lt=january(8)).reschedule(by="2h") == 3
    due = [(job.due_at, job.run_at) for job in TimerJob.objects.order_by("pk")]
    assert due == [(january(9, 10),) * 2, (january(7, 18),) * 2, (january(7, 18),) * 2]
    with pytest.raises(InvalidTimer, match=r"^by"):
        TimerJob.objects.all().reschedule(by="1d")
    assert plan.timers.due_at("charge") == january(7, 18)


def test_reschedule_keeps_everything_but_the_time(clock, plan):
    plan.will(["first_time", "throw"]).timers.arm("charge", after="0s", data=7)
    clock.advance("0s")
    plan.timers.suspend("charge")
    assert plan.timers.reschedule("charge", at=january(9)) == 1
    assert (states(plan), plan.timers.reschedule("other", by="1h")) == (["suspended"], 0)
    plan.timers.resume("charge")
    [job] = clock.advance("9d")
    assert (job.attempts, entries("at"), entries("detail")) == (2, [january(9)], [7])


@pytest.mark.parametrize("options", [{}, {"at": january(9), "by": "1h"}, {"by": 5}, {"at": "soon"}])
def test_reschedule_needs_one_good_time(plan, options):
    with pytest.raises(InvalidTimer, match=r"^(at|by)"):
        plan.timers.reschedule("charge", **options)


def test_each_call_has_an_async_twin(clock, plan):
    async def calls(timers):
        return [
            (await timers.aarm("renew", after="2h")).due_at,
            await timers.asuspend("renew"),
            await timers.areschedule("renew", by="1h"),
            await timers.aresume("renew", keep_remaining=True),
            await timers.aremaining("renew"),
            await timers.adue_at("renew"),
            await timers.acancel("renew"),
        ]

    expected = [january(7, 11), 1, 1, 1, 3 * HOUR, january(7, 12), 1]
    assert async_to_sync(calls)(plan.timers) == expected
