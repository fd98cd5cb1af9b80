import os
import re
import time
from datetime import timedelta

import pytest
from django.core.exceptions import ImproperlyConfigured
from django.db import transaction

from statichart_timers import InvalidTimer, Snooze
from statichart_timers.deliveries import SessionDelivery, sessions
from statichart_timers.models import TimerJob
from tests.support.timers import fire, fresh, wait_for_state
from tests.support.waiting import wait_until

from .conftest import runners


class Listening:
    def __init__(self, *answers, status="active"):
        self.answers, self.status, self.events = list(answers), status, []

    def timer_status(self):
        return self.status

    def on_timer(self, event):
        self.events.append(event)
        answer = self.answers.pop(0) if self.answers else None
        if isinstance(answer, Exception):
            raise answer
        return answer


def arm(scope, event="tick", after="0s", delivery="sessions", **options):
    return TimerJob.objects.arm(scope, event, after=after, delivery=delivery, **options)


def test_a_live_session_gets_its_timer_with_no_cluster():
    sessions.register("call:1", session := Listening())
    job = wait_for_state(arm("call:1", after="100ms", data=1, caller_context="c"), "delivered")
    [event] = session.events
    assert (event.name, event.data, event.caller_context) == ("tick", 1, "c")
    assert job.finished_at >= job.due_at


def test_a_halted_sessions_timer_is_discarded_under_its_status():
    sessions.register("call:1", session := Listening(status="hung up"))
    assert wait_for_state(arm("call:1"), "discarded").discard_status == "hung up"
    assert session.events == []


def test_the_runner_takes_only_session_timers_of_its_own_scopes():
    sessions.register("call:1", Listening())
    others = arm("call:2"), arm("call:1", "other", delivery="default")
    sessions.register("call:3", Listening())
    wait_for_state(arm("call:3"), "delivered")
    assert [fresh(job).attempts for job in others] == [0, 0]


def test_others_leave_a_timer_alone_for_the_grace(grace):
    job = TimerJob.objects.arm("call:1", "tick", after="0s", delivery="sessions")
    for overdue, state in [(50, "scheduled"), (61, "discarded")]:
        TimerJob.objects.update(run_at=job.due_at - timedelta(seconds=overdue))
        fire()
        assert fresh(job).state == state


def test_a_runner_that_is_behind_loses_no_timer_to_a_cluster(grace, start_cluster):
    class Slow(Listening):
        def on_timer(self, event):
            time.sleep(0.3)
            return super().on_timer(event)

    grace(2)
    start_cluster()
    names = [f"event {number}" for number in range(12)]
    with transaction.atomic():
        jobs = [arm(f"call:{number % 3}", name) for number, name in enumerate(names)]
    session = Slow()
    for number in range(3):
        sessions.register(f"call:{number}", session)
    wait_until(lambda: not TimerJob.objects.filter(finished_at=None).exists())
    assert [fresh(job).state for job in jobs] == ["delivered"] * 12
    first = [event.name for event in session.events if event.name in names[::3]]
    assert first == names[::3]


def test_a_dead_processs_timer_is_discarded_as_terminated(grace, start_command, start_cluster):
    grace(0.5)
    process = start_command("live_session", "call:1")
    wait_for_state(arm("call:1"), "delivered")
    process.kill()
    job = arm("call:1")
    start_cluster()
    job = wait_for_state(job, "discarded")
    assert job.discard_status == "terminated"
    assert job.finished_at >= job.due_at + timedelta(seconds=0.5)


def test_two_processes_each_get_only_their_own_timers(start_command, start_cluster):
    processes = {scope: start_command("live_session", scope) for scope in "ab"}
    start_cluster()
    wait_until(lambda: all("registered" in each.log for each in processes.values()))
    for job in [arm(scope, f"{scope}{n}") for n in range(5) for scope in "ab"]:
        wait_for_state(job, "delivered")
    for scope, process in processes.items():
        assert re.findall(r"got (\w+)", process.log) == [f"{scope}{n}" for n in range(5)]


def test_an_error_or_a_snooze_brings_the_event_again(timer_clock):
    sessions.register("call:1", session := Listening(KeyError(), Snooze("1m")))
    arm("call:1")
    timer_clock.raise_errors = False
    states = [job.state for job in timer_clock.advance("2m")]
    assert (states, len(session.events)) == (["retryable", "scheduled", "delivered"], 3)
    assert runners() == []


def test_a_cancel_that_came_after_the_claim_is_honoured(timer_clock):
    class Cancelling(Listening):
        def timer_status(self):
            assert TimerJob.objects.cancel("call:1", "tick") == 0
            return "active"

    sessions.register("call:1", session := Cancelling())
    arm("call:1")
    assert [job.discard_status for job in timer_clock.advance("0s")] == ["superseded"]
    assert session.events == []


def test_one_runner_lives_from_the_first_session_to_the_last():
    for _ in range(2):
        for scope in "ab":
            sessions.register(scope, Listening())
        [runner] = runners()
        sessions.unregister("a")
        wait_for_state(arm("b"), "delivered")
        sessions.unregister("b")
        runner.join(30)
        assert runners() == []


@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
def test_a_forked_child_has_no_sessions():
    sessions.register("call:1", Listening())
    if (child := os.fork()) == 0:
        os._exit(0 if sessions.get("call:1") is None else 1)
    assert os.waitpid(child, 0)[1] == 0
    assert sessions.get("call:1")


def test_a_bad_registration_says_why(settings):
    sessions.register("call:1", first := Listening())
    with pytest.raises(ValueError, match="'call:1' already has a session"):
        sessions.register("call:1", Listening())
    with pytest.raises(InvalidTimer, match="scope must be a string"):
        sessions.register(2, Listening())
    with pytest.raises(TypeError, match="needs timer_status"):
        sessions.register("call:2", object())
    settings.STATICHART_TIMERS = {}
    with pytest.raises(ImproperlyConfigured, match="Add 'sessions'"):
        sessions.register("call:2", Listening())
    assert sessions.get("call:1") is first


def test_grace_is_seconds_or_a_duration_above_zero():
    given = [SessionDelivery(), SessionDelivery(1.5), SessionDelivery("2m")]
    assert [each.grace.total_seconds() for each in given] == [60, 1.5, 120]
    for bad in 0, -1, "soon", None:
        with pytest.raises(ValueError, match="grace"):
            SessionDelivery(bad)
