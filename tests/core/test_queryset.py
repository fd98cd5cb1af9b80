from datetime import datetime, timedelta

import pytest

from statichart_timers.models import TimerJob, TimerState
from statichart_timers.testing import TimerClock
from tests.support.timers import deliveries, effect, effects, fire, fresh, scripted

pytestmark = pytest.mark.django_db
timers = TimerJob.objects

MOVES = {
    "cancel_pending": dict.fromkeys(
        ["scheduled", "available", "retryable", "suspended"], "cancelled"
    ),
    "suspend": dict.fromkeys(["scheduled", "available", "retryable"], "suspended"),
    "resume": {"suspended": "scheduled"},
    "retry": {"failed": "available"},
    "make_due": dict.fromkeys(["scheduled", "retryable"], "available"),
}


@pytest.fixture
def one_in_each_state():
    for state in TimerState.values:
        timers.filter(pk=timers.schedule(state, effect()).pk).update(state=state)


@pytest.mark.parametrize("mutator", MOVES)
def test_a_mutator_moves_its_own_states_and_counts_them(mutator, one_in_each_state):
    assert not hasattr(timers, mutator)
    assert getattr(timers.all(), mutator)() == len(MOVES[mutator])
    assert {job.scope: job.state for job in timers.all() if job.scope != job.state} == MOVES[
        mutator
    ]


def test_the_filters_pick_their_states(one_in_each_state):
    timers.schedule("later", effect(delay_ms=60_000))
    ready = {"scheduled", "available", "retryable"}
    assert {job.scope for job in timers.pending()} == {*ready, "suspended", "later"}
    assert {job.scope for job in timers.overdue()} == ready
    assert {job.scope for job in timers.failed()} == {"failed"}


@pytest.mark.parametrize("mutator", ["cancel_pending", "suspend", "make_due"])
def test_a_mutator_keeps_to_a_slice(mutator):
    timers.schedule_many([(f"s{n:04}", effect()) for n in range(1200)])
    assert getattr(timers.order_by("-scope")[:1100], mutator)() == 1100
    assert timers.filter(state="scheduled").order_by("scope").last().scope == "s0099"


@pytest.mark.parametrize(("keep_remaining", "left"), [(False, -110), (True, 10)])
def test_resume_keeps_the_deadline_or_the_time_that_was_left(keep_remaining, left, timer_clock):
    job = scripted(delay_ms=30 * 60_000)
    timer_clock.advance("20m")
    timers.all().suspend()
    assert timer_clock.advance("2h") == []
    timers.all().resume(keep_remaining=keep_remaining)
    assert fresh(job).due_at == fresh(job).run_at == timer_clock.now() + timedelta(minutes=left)


def test_a_pause_is_elapsed_time_across_a_change_of_clocks(settings):
    settings.USE_TZ = False
    with TimerClock(datetime(2026, 3, 27, 12)) as clock:
        job = scripted(delay_ms=3_600_000)
        timers.all().suspend()
        clock.advance("72h")
        timers.all().resume(keep_remaining=True)
        assert fresh(job).due_at == clock.now() + timedelta(hours=1)


def test_make_due_fires_now_and_keeps_the_deadline_on_record():
    job = scripted(delay_ms=60_000)
    timers.all().make_due()
    fire()
    assert (fresh(job).state, fresh(job).due_at) == ("delivered", job.due_at)


def test_retry_gives_a_failed_timer_all_its_attempts_again(settings):
    settings.STATICHART_TIMERS = deliveries(MAX_ATTEMPTS=2)
    with TimerClock(raise_errors=False) as clock:
        scripted("s", ["throw"])
        for _ in range(2):
            assert [job.state for job in clock.advance("1m")] == ["retryable", "failed"]
            assert timers.failed().retry() == 1


@pytest.mark.parametrize("mutator", ["make_due", "retry"])
def test_timers_that_are_made_due_together_keep_their_order(mutator):
    jobs = [
        scripted(scope, ordinal=ordinal, delay_ms=hours * 3_600_000)
        for ordinal, hours in enumerate([3, 1, 4, 5, 2], start=1)
        for scope in "ab"
    ]
    if mutator == "retry":
        timers.update(state="failed", run_at=jobs[0].run_at)
    assert getattr(timers.all(), mutator)() == len(jobs)
    fire()
    for scope in "ab":
        ordinals = {job.pk: job.ordinal for job in jobs if job.scope == scope}
        assert [ordinals[pk] for pk in effects() if pk in ordinals] == [2, 5, 1, 3, 4]
