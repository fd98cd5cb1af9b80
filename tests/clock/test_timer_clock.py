import time
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from django.db import DatabaseError, transaction
from django.db.models.functions import Now
from django.test import TestCase
from django.utils import timezone
from hypothesis import given, settings
from hypothesis import strategies as st

from statichart_timers import InvalidTimer, signals
from statichart_timers.models import TimerJob
from statichart_timers.testing import TimerClock
from tests.apps.clock.models import Alarm, Ring
from tests.apps.core.models import Effect
from tests.apps.keys.models import ByInstant
from tests.support.timers import deliveries, fresh, in_thread, scripted

pytestmark = pytest.mark.django_db

HOUR, DAY = timedelta(hours=1), timedelta(days=1)


@pytest.fixture
def alarm():
    return Alarm.objects.create()


def rings():
    return list(Ring.objects.order_by("pk").values_list("at", flat=True))


def test_a_timer_fires_at_its_due_time_and_not_a_microsecond_before(timer_clock, alarm):
    job = alarm.timers.arm("ring", after="30m")
    assert timer_clock.advance_to(job.due_at - timedelta(microseconds=1)) == []
    [fired] = timer_clock.advance_to(job.due_at)
    assert (fired, fired.state, fired.finished_at) == (job, "delivered", job.due_at)
    assert timer_clock.advance("1h") == []


def test_weeks_pass_without_waiting_and_each_new_timer_fires_at_its_own_time(timer_clock, alarm):
    start = timer_clock.now()
    alarm.timers.arm("ring", after="1d", data="1d")
    assert len(timer_clock.advance("6 weeks 1h")) == 42
    assert rings() == [start + days * DAY for days in range(1, 43)]
    assert timer_clock.now() == timezone.now() == start + 42 * DAY + HOUR


@settings(max_examples=15)
@given(
    st.lists(
        st.tuples(st.sampled_from("ab"), st.sampled_from(["script", "second"]), st.integers(0, 9))
    ),
    st.lists(st.integers(0, 4), max_size=4),
)
def test_timers_fire_in_due_order_across_scopes_and_queues(timer_clock, settings, timers, steps):
    script = deliveries()["DELIVERIES"]["script"]
    settings.STATICHART_TIMERS = {
        "DELIVERIES": {"script": script, "second": script | {"QUEUE": "second"}}
    }
    TimerJob.objects.all().delete()
    jobs = [
        scripted(scope, delivery=delivery, delay_ms=delay, ordinal=ordinal)
        for ordinal, (scope, delivery, delay) in enumerate(timers, 1)
    ]
    fired = [job for step in [*steps, 9] for job in timer_clock.advance(f"{step}ms")]
    assert fired == sorted(jobs, key=lambda job: job.due_at)
    assert all(job.finished_at == job.due_at for job in fired)


@settings(max_examples=50)
@given(st.datetimes(datetime(1990, 1, 1), datetime(2130, 1, 1), timezones=st.just(UTC)))
def test_host_code_sees_the_virtual_time_to_the_microsecond(start):
    with TimerClock(start) as clock:
        assert timezone.now() == clock.now() == start
        clock.advance("1ms")
        assert timezone.now() == clock.now() == start + timedelta(milliseconds=1)


def test_the_clock_leaves_the_time_zone_alone():
    with TimerClock(datetime(2031, 1, 1, 8, 30, tzinfo=ZoneInfo("Asia/Tokyo"))):
        assert datetime.now() == datetime(2031, 1, 1, 0, 30)  # in Berlin


def test_without_use_tz_times_are_local_and_delays_are_elapsed_time(settings, alarm):
    settings.USE_TZ = False
    with TimerClock(datetime(2031, 3, 29, 12)) as clock:  # the day before the clocks change
        alarm.timers.arm("ring", after="24h")
        assert clock.advance_to(datetime(2031, 3, 30, 12, 59)) == []
        clock.advance("1m")
        assert rings() == [clock.now()] == [datetime(2031, 3, 30, 13)]


def test_an_overdue_timer_fires_without_moving_the_clock_back(timer_clock, alarm):
    alarm.timers.arm("ring", at=timer_clock.now() - DAY)
    timer_clock.advance("0s")
    assert rings() == [timer_clock.now()]


def test_a_timer_a_century_off_fires(timer_clock, alarm):
    job = alarm.timers.arm("ring", after="36525d")
    assert timer_clock.advance("36525d") == [job]


def test_operators_calls_use_the_virtual_time(timer_clock, alarm):
    alarm.timers.arm("ring", after="3h")
    timer_clock.advance("1h")
    alarm.timers.all().suspend()
    assert timer_clock.advance("5d") == []
    alarm.timers.all().resume(keep_remaining=True)
    assert alarm.timers.due_at("ring") == timer_clock.now() + 2 * HOUR
    assert not TimerJob.objects.overdue().exists()


def test_on_commit_callbacks_run_and_what_they_arm_fires(timer_clock, alarm):
    start = timer_clock.now()
    alarm.timers.arm("ring later", after="1h")
    timer_clock.advance("1d")
    assert rings() == [start + 2 * HOUR]


def test_a_callback_runs_once_though_the_test_captures_callbacks_too(
    timer_clock, alarm, django_capture_on_commit_callbacks
):
    with django_capture_on_commit_callbacks() as captured:
        transaction.on_commit(own := Ring.objects.create)
        alarm.timers.arm("ring later", after="1h")
        timer_clock.advance("1h")
    assert (captured, rings()) == ([own], [])


def test_signals_are_sent(timer_clock, alarm):
    heard = []

    def hear(job, **_):
        heard.append((job, timezone.now()))

    job = alarm.timers.arm("ring", after="1h")
    signals.timer_delivered.connect(hear)
    try:
        timer_clock.advance("1d")
    finally:
        signals.timer_delivered.disconnect(hear)
    assert heard == [(job, job.due_at)]


def test_a_handlers_error_is_raised_with_the_clock_at_that_moment(timer_clock, alarm):
    job = alarm.timers.arm("jam", after="1h")
    with pytest.raises(ValueError, match="jammed"):
        timer_clock.advance("1d")
    assert (timer_clock.now(), fresh(job).state, rings()) == (job.due_at, "retryable", [])


def test_a_database_error_leaves_the_tests_transaction_usable(timer_clock):
    job = scripted("s", ["sql", "SELECT 1 FROM nowhere"])
    with pytest.raises(DatabaseError, match="nowhere"):
        timer_clock.advance("0s")
    assert (fresh(job).state, Effect.objects.count()) == ("retryable", 0)


def test_without_raise_errors_a_timer_backs_off_until_it_has_failed(alarm):
    with TimerClock(raise_errors=False) as clock:
        alarm.timers.arm("jam", after="1h")
        fired = clock.advance("2d")
    assert [job.state for job in fired] == ["retryable"] * 19 + ["failed"]
    assert rings() == []


def test_an_interrupt_is_raised_even_without_raise_errors():
    scripted("s", ["throw", "KeyboardInterrupt"])
    with TimerClock(raise_errors=False) as clock, pytest.raises(KeyboardInterrupt):
        clock.advance("1s")


@pytest.mark.slow
def test_an_endless_chain_is_stopped(timer_clock, alarm):
    alarm.timers.arm("ring", after="1h", data="0s")
    with pytest.raises(RuntimeError, match=rf"'ring' for 'clock.alarm:{alarm.pk}'.*for ever"):
        timer_clock.advance("1d")


def test_only_what_follows_from_a_firing_counts_towards_the_limit_of_one_advance(alarm):
    with TimerClock(max_follow_ups=3) as clock:
        for _ in range(9):
            Alarm.objects.create().timers.arm("ring", after="1h")
        alarm.timers.arm("doze", after="1h", data="1h")
        assert [len(clock.advance("4h")) for _ in range(2)] == [9 + 4, 4]
        with pytest.raises(RuntimeError, match="raise the clock's max_follow_ups"):
            clock.advance("5h")


def test_a_delivery_can_wait_in_a_debugger_past_its_timeout(timer_clock, settings):
    settings.STATICHART_TIMERS = deliveries(TIMEOUT=0.001)
    scripted("s", ["sleep", 0.02])
    assert [job.state for job in timer_clock.advance("0s")] == ["delivered"]


@pytest.mark.postgresql
def test_nothing_is_committed(timer_clock, alarm):
    alarm.timers.arm("ring", after="1h")
    assert timer_clock.advance("1h")
    assert in_thread(lambda: (TimerJob.objects.count(), rings())).result(30) == (0, [])


@pytest.mark.django_db(transaction=True)
def test_it_works_with_real_commits_too(timer_clock, alarm):
    start = timer_clock.now()
    alarm.timers.arm("ring later", after="1h")
    timer_clock.advance("1d")
    assert in_thread(rings).result(30) == [start + 2 * HOUR]


@pytest.mark.django_db(databases=["default", "other"])
def test_using_picks_the_database():
    with TimerClock(using="other") as clock:
        Alarm.objects.create().timers.arm("ring", after="1h")
        Alarm.objects.using("other").create().timers.arm("ring", after="1h")
        assert [job._state.db for job in clock.advance("1h")] == ["other"]


def test_real_time_returns_afterwards_even_after_an_error(alarm):
    before = time.time()
    with pytest.raises(InvalidTimer), TimerClock(datetime(1999, 1, 1, tzinfo=UTC)) as clock:
        clock.advance("soon")
    assert time.time() >= before
    assert alarm.timers.arm("ring", after="0s").due_at.timestamp() >= before - 1
    with pytest.raises(RuntimeError, match="not running"):
        clock.now()


@pytest.mark.parametrize(
    ("method", "value", "text"),
    [
        ("advance", 30, "bare number"),
        ("advance", -HOUR, "from 0 to 100 years"),
        ("advance_to", datetime(1999, 1, 1, tzinfo=UTC), "in the past"),
        ("advance_to", datetime(2999, 1, 1), "aware"),
        ("advance_to", date(2999, 1, 1), "must be a datetime"),
    ],
)
def test_a_bad_move_is_refused(timer_clock, method, value, text):
    now = timer_clock.now()
    with pytest.raises(InvalidTimer, match=text):
        getattr(timer_clock, method)(value)
    assert timer_clock.now() == now


def test_a_second_clock_is_refused_and_the_first_runs_on(timer_clock):
    with pytest.raises(RuntimeError, match="already running"), TimerClock():
        pass
    timer_clock.advance("1d")
    assert timezone.now() == timer_clock.now()


class TestInDjangosOwnTestCase(TestCase):
    @classmethod
    def setUpTestData(cls):
        cls.alarm = Alarm.objects.create()
        cls.alarm.timers.arm("ring later", after="1h")  # before any clock runs

    def setUp(self):
        self.clock = self.enterContext(TimerClock())

    def test_timers_and_their_callbacks_fire(self):
        assert [job.event for job in self.clock.advance("2h")] == ["ring later", "ring"]

    def test_what_another_test_has_fired_is_rolled_back(self):
        assert len(self.clock.advance("1h")) == self.alarm.timers.all().pending().count() == 1

    def test_a_handlers_error_is_raised(self):
        self.alarm.timers.arm("jam", after="1m")
        with pytest.raises(ValueError, match="jammed"):
            self.clock.advance("1m")


def test_the_databases_now_follows_the_clock(alarm):
    with TimerClock(datetime(2040, 1, 1, tzinfo=UTC)) as clock:
        clock.advance("1h")
        assert Alarm.objects.values_list(Now(), flat=True).get() == clock.now()
        assert ByInstant.objects.create().pk == clock.now()
    assert Alarm.objects.values_list(Now(), flat=True).get().year < 2040


@pytest.mark.django_db(databases=["default", "other"])
def test_a_callback_on_another_database_runs(timer_clock, alarm, monkeypatch):
    transaction.on_commit(lambda: 1 / 0, using="other")  # the test's own is left alone
    monkeypatch.setattr(
        Alarm, "ring", lambda *_: transaction.on_commit(Ring.objects.create, using="other")
    )
    job = alarm.timers.arm("ring", after="1h")
    timer_clock.advance("2h")
    assert rings() == [job.due_at]
