"""What 1.1.0 was first to store: series, calendars, functions, failure steps and workflows.

See test_stored.py for the rules, and store_chains.py for how these rows came about.
"""

from datetime import timedelta

import pytest

from statichart_timers import Failure
from statichart_timers.contrib.statemachine.models import ChildChart
from statichart_timers.models import TimerJob
from statichart_timers.testing import TimerClock
from tests.apps.release_1_1.models import Member, Parcel, Purchase, Review
from tests.support.timers import fire

from .store_chains import OFFICE
from .stored_rows import CONTEXT, EVERY_TYPE, FERNET, START, configuration, upgrade_from

pytestmark = pytest.mark.slow
#: By release: the idempotency key of the timer whose model was renamed.
RENAMED_KEYS = {
    "1.1.0": "2481ce1b-a239-52a1-a161-681c798839db",
    "2.0.0": "68f96cc2-df4c-54b5-81c5-0028311fe06a",
}


@pytest.fixture(params=RENAMED_KEYS)
def release(request):
    return request.param


@pytest.fixture
def clock(release, transactional_db, settings):
    upgrade_from(release)
    TimerJob.objects.filter(kind="periodic").delete()  # test_stored_work.py has its code
    settings.STATICHART_TIMERS = configuration(FERNET)
    with TimerClock(START, raise_errors=False) as clock:
        yield clock


def member(pk):
    return Member.objects.get(pk=pk)


def test_each_series_goes_on_to_its_end(clock):
    expected = {
        1: ["01 Jan 12:30", "01 Jan 13:30"],
        2: ["31 Jan 08:00", "28 Feb 08:00", "31 Mar 07:00"],
        3: ["01 Jan 14:00", "02 Jan 14:00", "03 Jan 14:00", "06 Jan 14:00"],
        4: ["03 Jan 13:00", "06 Jan 09:00"],
        8: ["08 Jan 12:00", "15 Jan 12:00"],
        10: ["01 Jan 11:30", "01 Jan 11:40", "01 Jan 12:10", "01 Jan 12:20"],
    }
    fired = clock.advance("200d")
    for pk, times in expected.items():
        scope = member(pk).timer_scope
        assert [f"{job.due_at:%d %b %H:%M}" for job in fired if job.scope == scope] == times, pk
    last = member(8).timers.all().latest("due_at").effect
    assert repr((last.data, last.caller_context)) == repr((EVERY_TYPE, CONTEXT))


def test_a_series_can_still_be_cancelled(clock):
    assert member(1).timers.cancel("renew") == 1
    assert member(1).timer_scope not in [job.scope for job in clock.advance("1d")]


def test_a_suspended_timer_keeps_its_calendar_and_its_working_time(clock):
    timers = member(5).timers
    assert timers.all().get().calendar == OFFICE
    clock.advance("7d")
    assert timers.remaining("renew") == timedelta(hours=4)
    timers.resume("renew", keep_remaining=True)
    assert timers.due_at("renew") == OFFICE.add(clock.now(), "4h")


def test_functions_and_failure_steps_run_once(clock):
    clock.advance("1d")
    notes = Member.objects.exclude(note="").order_by("pk").values_list("note", flat=True)
    assert list(notes) == ["hello", "9 EUR ConnectionError staged 1", "hello a key"]
    assert member(9).timers.all().dismissed().count() == 1


def test_a_renamed_timer_keeps_its_idempotency_key(clock, release):
    [job] = [job for job in clock.advance("1h") if job.scope == member(7).timer_scope]
    assert (job.state, job.idempotency_key) == ("delivered", RENAMED_KEYS[release])


def test_a_dismissed_timer_stays_so_and_a_lost_batch_is_rescued(clock):
    assert TimerJob.objects.dismissed().filter(scope="dismissed").get().dismissed_at == START
    assert TimerJob.objects.filter(scope="dismissed").retry() == 0
    batch = TimerJob.objects.filter(scope__endswith="of a batch")
    assert [job.state for job in batch.all()] == ["executing"] * 2
    clock.advance("1h")
    fire()  # which also rescues
    assert [job.state for job in batch.all()] == ["delivered"] * 2


def test_workflows_go_on_from_each_hand_over(clock):
    def purchases():
        return {
            row.pk: (*row.active_states, row.datamodel["kept"]) for row in Purchase.objects.all()
        }

    def paid(pk):
        return [{"receipt": (pk, "paid")}]

    declined = [Failure("ValueError", "expired", 1)]
    assert not [*Purchase.objects.stuck(), *Review.objects.stuck(), *ChildChart.objects.stuck()]
    clock.advance("1h")
    assert purchases() == {
        1: ("returnable", paid(1)),  # it waited for its child
        2: ("returnable", paid(2)),  # for its timeout
        3: ("closed", [*declined, "by post"]),  # for an event from chart_post
        4: ("returnable", paid(4)),  # for its function
        5: ("returnable", paid(5)),  # for its function's result
        6: ("declined", declined),  # for its function's failure step
        7: ("declined", declined),  # for its function's failure
    }
    assert not Parcel.objects.filter(chart_status="active").exists()
    clock.advance("1h")
    assert [row.pk for row in Purchase.objects.in_state("closed").order_by("pk")] == [2, 3]


def test_stored_steps_open(clock):
    steps = Purchase.objects.get(pk=2).chart_steps()
    assert [(s.at, s.exited, s.entered, s.cause) for s in steps] == [
        (START, (), ("paying",), "start"),
        (START, ("paying",), ("shipping",), "invocation"),
        (START, ("shipping",), ("returnable",), "send"),
    ]
    assert steps[-1].event == "skip_shipping"


def test_an_inline_child_still_reaches_its_parent(clock):
    assert ChildChart.objects.get().datamodel == {"stars": 4}
    clock.advance("1m")
    review = Review.objects.get()
    assert review.active_states == {"reviewed"}
    assert (review.datamodel["stars"], review.datamodel["verdict"]) == (42, "good")
    assert not ChildChart.objects.exists()
