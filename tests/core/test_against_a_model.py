"""Random sequences of calls, against the promises written as a few lines of plain Python."""

from dataclasses import dataclass
from datetime import timedelta

import pytest
from django.db import transaction
from hypothesis import given, settings
from hypothesis import strategies as st

from statichart_timers.models import TimerJob
from statichart_timers.testing import TimerClock
from tests.support.timers import deliveries, scripted

PENDING = ("scheduled", "available", "retryable", "suspended")
BACKOFF, MAX_ATTEMPTS = 2, 2


@dataclass
class Timer:
    scope: str
    send_id: str
    ordinal: int | None
    due_at: int
    run_at: float
    fails: bool
    state: str = "scheduled"
    attempts: int = 0
    tried: bool = False
    superseded: bool = False


class Model:
    def __init__(self):
        self.now, self.timers = 0, []

    def where(self, states, scope, send_id=None):
        return [
            each
            for each in self.timers
            if each.state in states and each.scope == scope and send_id in (None, each.send_id)
        ]

    def schedule(self, scope, send_id, ordinal, delay, fails):
        conflict = any((each.scope, each.ordinal) == (scope, ordinal) for each in self.timers)
        if not conflict:
            due_at = self.now + delay
            self.timers.append(Timer(scope, send_id, ordinal, due_at, due_at, fails))
        return conflict

    def arm(self, scope, send_id, delay, fails, once):
        if once and any((each.scope, each.send_id) == (scope, send_id) for each in self.timers):
            return True
        pending = self.where(PENDING, scope, send_id)
        state = "suspended" if any(each.state == "suspended" for each in pending) else "scheduled"
        self.cancel(scope, send_id)
        armed = next((each for each in pending if each.ordinal is None and not each.tried), None)
        if armed is None:
            self.timers.append(armed := Timer(scope, send_id, None, 0, 0, fails))
        armed.state, armed.fails = state, fails
        armed.due_at = armed.run_at = self.now + delay
        return False

    def cancel(self, scope, send_id):
        for each in self.where(["failed"], scope, send_id):
            each.superseded = True
        return self.move(self.where(PENDING, scope, send_id), "cancelled")

    def suspend(self, scope):
        return self.move(self.where(PENDING[:3], scope), "suspended")

    def resume(self, scope):
        suspended = self.where(["suspended"], scope)
        for each in suspended:
            each.state = "retryable" if each.attempts else "scheduled"
        return len(suspended)

    def retry(self, scope):
        failed = [each for each in self.where(["failed"], scope) if not each.superseded]
        run_at, follower = self.now, len(failed)
        for index in sorted(range(len(failed)), key=lambda n: (failed[n].due_at, n), reverse=True):
            run_at -= (index > follower) / 10**6  # or the tie would go to the older row
            failed[index].attempts, failed[index].run_at, follower = 0, run_at, index
        return self.move(failed, "available")

    def advance(self, seconds):
        end, fired = self.now + seconds, []
        while due := [t for t in self.timers if t.state in PENDING[:3] and t.run_at <= end]:
            timer = min(due, key=lambda each: each.run_at)
            self.now = max(self.now, timer.run_at)
            timer.attempts, timer.tried = timer.attempts + 1, True
            if timer.fails and timer.attempts < MAX_ATTEMPTS:
                timer.state, timer.run_at = "retryable", self.now + BACKOFF
            else:
                timer.state = "failed" if timer.fails else "delivered"
            fired.append((timer.scope, timer.send_id, timer.state))
        self.now = end
        return fired

    def move(self, timers, state):
        for each in timers:
            each.state = state
        return len(timers)


class Real:
    def __init__(self, clock):
        self.clock = clock

    def schedule(self, scope, send_id, ordinal, delay, fails):
        steps = [["throw"]] * fails
        return scripted(
            scope, *steps, send_id=send_id, ordinal=ordinal, delay_ms=delay * 1000
        ).conflict

    def arm(self, scope, send_id, delay, fails, once):
        options = {"after": f"{delay}s", "data": [["throw"]] * fails, "once": once}
        return TimerJob.objects.arm(scope, send_id, delivery="script", **options).conflict

    def cancel(self, scope, send_id):
        return TimerJob.objects.cancel(scope, send_id)

    def advance(self, seconds):
        return [(job.scope, job.send_id, job.state) for job in self.clock.advance(f"{seconds}s")]

    def __getattr__(self, mutator):
        return lambda scope: getattr(TimerJob.objects.filter(scope=scope), mutator)()


scopes, send_ids, delays = st.sampled_from("ab"), st.sampled_from("xy"), st.integers(0, 4)
calls = st.one_of(
    st.tuples(st.just("schedule"), scopes, send_ids, st.integers(1, 4), delays, st.booleans()),
    st.tuples(st.just("arm"), scopes, send_ids, delays, st.booleans(), st.booleans()),
    st.tuples(st.just("cancel"), scopes, send_ids),
    st.tuples(st.sampled_from(["suspend", "resume", "retry"]), scopes),
    st.tuples(st.just("advance"), delays),
)


@pytest.fixture
def short_retries(settings):
    settings.STATICHART_TIMERS = deliveries(
        MAX_ATTEMPTS=MAX_ATTEMPTS, BACKOFF=lambda _: timedelta(seconds=BACKOFF)
    )


@pytest.mark.slow
@pytest.mark.django_db
@pytest.mark.usefixtures("short_retries")
@settings(max_examples=60)
@given(st.lists(calls, min_size=15, max_size=40))
def test_any_sequence_of_calls_does_what_the_model_does(sequence):
    with transaction.atomic(), TimerClock(raise_errors=False) as clock:
        start, model, real = clock.now(), Model(), Real(clock)
        for name, *arguments in sequence:
            assert getattr(real, name)(*arguments) == getattr(model, name)(*arguments)
            assert [
                (job.scope, job.send_id, job.state, job.attempts, job.run_at - start)
                for job in TimerJob.objects.order_by("pk")
            ] == [
                (t.scope, t.send_id, t.state, t.attempts, timedelta(seconds=t.run_at))
                for t in model.timers
            ]
        counts = {scope: len(model.where(PENDING, scope)) for scope in "ab"}
        assert TimerJob.objects.pending_for(["a", "b"]) == counts
        transaction.set_rollback(True)
