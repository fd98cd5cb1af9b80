import pytest
from django.db import transaction
from statemachine import State, StateChart

from statichart_timers import Snooze
from statichart_timers.contrib.statemachine import ChartError, ChartSession
from statichart_timers.deliveries import sessions
from statichart_timers.models import TimerJob
from tests.support.processes import ROOT
from tests.support.timers import together, wait_for_state
from tests.support.waiting import wait_until


class Call(StateChart):
    ringing = State(initial=True)
    talking = State()
    missed = State(final=True)

    answer = ringing.to(talking)
    transfer = talking.to(ringing)
    give_up = ringing.to(missed)
    drop = talking.to(missed)

    def __init__(self, patience="30s", **options):
        self.patience = patience
        self.line = object()  # nothing is stored, so anything may be kept
        super().__init__(**options)

    def on_enter_ringing(self):
        self.send("give_up", delay=self.patience, send_id="ring")

    def on_exit_ringing(self):
        self.cancel_event("ring")

    def on_enter_talking(self):
        self.send("drop", delay="1h")


def outcomes(jobs):
    return [(job.event, job.discard_status or job.state) for job in jobs]


def test_a_delayed_event_reaches_the_live_instance():
    with ChartSession(Call, "call:1", patience="100ms") as call:
        wait_for_state(TimerJob.objects.get(), "delivered")
        assert (call.active_states, call.timer_status()) == ({"missed"}, "done")
        assert call.machine.missed.is_active
    assert sessions.get("call:1") is None


def test_send_cancels_and_schedules(timer_clock):
    call = ChartSession(Call, "call:1", caller_context="first")
    assert [call.send("answer"), call.send("answer")] == [True, False]
    call.send("transfer", caller_context="second")
    jobs = TimerJob.objects.order_by("ordinal")
    assert [job.effect.caller_context for job in jobs] == ["first", None, "second"]
    assert jobs[0].state == "cancelled"
    assert outcomes(timer_clock.advance("1h")) == [("give_up", "delivered"), ("drop", "done")]


def test_a_halted_session_takes_no_step_and_a_closed_one_is_terminated(timer_clock):
    call = ChartSession(Call, "call:1")
    call.halt("hung up")
    ChartSession(Call, "call:2").close()
    assert call.send("answer") is False
    assert outcomes(timer_clock.advance("30s")) == [
        ("give_up", "hung up"),
        ("give_up", "terminated"),
    ]
    with pytest.raises(ValueError, match="cannot be 'active'"):
        call.halt("active")


def test_a_new_session_in_an_old_scope_gets_its_own_timers_alone(timer_clock):
    ChartSession(Call, "call:1", patience="1s").close()
    call = ChartSession(Call, "call:1")
    assert timer_clock.advance("29s") == []
    timer_clock.advance("1s")
    assert call.active_states == {"missed"}


def test_a_cancel_holds_even_if_its_transaction_rolls_back(timer_clock):
    call = ChartSession(Call, "call:1")
    with transaction.atomic():
        call.send("answer")
        transaction.set_rollback(True)
    call.send("transfer")
    assert outcomes(timer_clock.advance("30s")) == [
        ("give_up", "superseded"),
        ("give_up", "delivered"),
    ]


class Flaky(StateChart):
    a = State(initial=True)
    b = State()
    c = State(final=True)
    first = a.to(b)
    second = b.to(c)

    def on_enter_a(self):
        self.send("first", delay="1s", send_id="first")

    def on_exit_a(self):
        self.cancel_event("first")

    def on_enter_b(self):
        self.send("second", delay="1m")
        raise KeyError("after the machine has moved")


def test_a_failed_delivery_loses_no_timer_that_its_step_sent(timer_clock):
    session = ChartSession(Flaky, "flaky")
    timer_clock.raise_errors = False
    assert outcomes(timer_clock.advance("2m")) == [
        ("first", "retryable"),
        ("first", "superseded"),
        ("second", "delivered"),
    ]
    assert session.active_states == {"c"}


def test_a_failed_send_raises_and_loses_no_timer(timer_clock):
    session = ChartSession(Flaky, "flaky")
    with pytest.raises(KeyError):
        session.send("first")
    assert outcomes(timer_clock.advance("2m")) == [("second", "delivered")]


def test_threads_and_timers_take_their_steps_one_at_a_time():
    class Tally(StateChart):
        counting = State(initial=True)
        ask = counting.to.itself()
        add = counting.to.itself()
        total = 0

        def on_ask(self):
            session.send("add", delay=1)

        def on_add(self):
            self.total += 1

    session = ChartSession(Tally, "tally")
    taken = together(3, lambda _: [session.send("ask") for _ in range(10)])
    assert taken == [[True] * 10] * 3
    wait_until(lambda: TimerJob.objects.filter(state="delivered").count() == 30)
    assert session.machine.total == 30


def test_an_scxml_file_runs_as_a_session(timer_clock):
    ticket = ChartSession(ROOT / "example_project/support/ticket.scxml", "ticket")
    ticket.send("reply")
    timer_clock.advance("3d")
    assert (ticket.active_states, ticket.machine.model.reminders) == ({"answered"}, 1)


def test_a_session_that_cannot_start_is_not_left_registered(timer_clock):
    with pytest.raises(ChartError, match="cannot be 'soon'"):
        ChartSession(Call, "call:1", patience="soon")
    assert sessions.get("call:1") is None


def test_an_event_that_bypasses_the_session_is_refused(timer_clock):
    with pytest.raises(ChartError, match="outside a step"):
        ChartSession(Call, "call:1").machine.answer()


def test_a_snooze_is_refused_by_name_since_memory_cannot_roll_back(timer_clock):
    class Sleepy(Call):
        def before_give_up(self):
            return Snooze("1h")

    with (
        ChartSession(Sleepy, "call:1"),
        pytest.raises(ChartError, match="'before_give_up' of Sleepy returned Snooze"),
    ):
        timer_clock.advance("30s")
