"""A failure belongs to its state, and one that nothing takes can be retried."""

import pytest
from django.core.management import call_command
from statemachine import State, StateChart

from statichart_timers import Discarded, Retry, timer_function
from statichart_timers.models import TimerJob
from tests.apps.charts.models import Run

KEYS = []
ANSWERS = []


@timer_function(retry=Retry(attempts=1))
def hotel(row, event):
    KEYS.append(event.idempotency_key)
    if isinstance(answer := ANSWERS.pop(0) if ANSWERS else OSError("full"), Exception):
        raise answer
    return answer


@pytest.fixture(autouse=True)
def _quiet_clock(timer_clock):
    timer_clock.raise_errors = False
    KEYS.clear()
    ANSWERS.clear()


def states(row):
    row.refresh_from_db()
    return row.active_states


class Trip(StateChart):
    class booking(State.Parallel):
        class flight(State.Compound):
            flying = State(initial=True)
            no_flight = State(final=True)
            error_execution = flying.to(no_flight)

        class room(State.Compound):
            asking = State(initial=True, invoke=hotel)
            no_room = State(final=True)
            error_execution = asking.to(no_room, on="note_failure")

    def note_failure(self, error):
        self.model.note = f"{error.state} {error.function.rpartition('.')[2]} {error.message}"


class Stay(StateChart):
    asking = State(initial=True, invoke=hotel)
    booked = State(final=True)

    done_invoke_asking = asking.to(booked)


def test_another_region_does_not_take_a_failure(start, timer_clock):
    row = start(Trip)
    timer_clock.advance("1s")
    assert {"flying", "no_room"} <= states(row)
    assert row.note == "asking hotel full"


@pytest.mark.parametrize(
    ("inside", "around", "expected"),
    [
        ('<transition event="error" target="b"/>', "", {"p", "other", "o", "mine", "b"}),
        ("", '<transition event="error" target="out"/>', {"out"}),
        ("", "", {"p", "other", "o", "mine", "a"}),
    ],
)
def test_in_scxml_only_the_states_inside_and_around_take_it(
    inside, around, expected, start, timer_clock, monkeypatch
):
    monkeypatch.setattr(Run, "chart_invokes", {"hotel": hotel})
    row = start(
        f"""<parallel id="p">{around}
          <state id="other">
            <state id="o"><transition event="error" target="wrong"/></state><state id="wrong"/>
          </state>
          <state id="mine">
            <invoke type="python" src="hotel"/><state id="a">{inside}</state><state id="b"/>
          </state>
        </parallel><state id="out"/>"""
    )
    timer_clock.advance("1s")
    assert states(row) == expected


def test_retrying_calls_the_function_again_under_the_same_key(start, timer_clock):
    row = start(Stay)
    for retry in TimerJob.objects.all().retry, lambda: call_command("timers_retry", "--all"):
        timer_clock.advance("1s")
        assert [(job.event, job.failure) for job in TimerJob.objects.failed()] == [
            (hotel.name, None)
        ]
        retry()
    ANSWERS.append("room 7")
    timer_clock.advance("1s")
    assert states(row) == {"booked"}
    assert (len(KEYS), len(set(KEYS)), TimerJob.objects.failed().count()) == (3, 1, 0)


def test_retrying_a_failed_message_calls_the_function_again(start, timer_clock):
    ANSWERS[:] = [Discarded("closed"), "room 7"]
    row = start(Stay)
    timer_clock.advance("1s")
    assert TimerJob.objects.failed().get().event == "error.execution"
    TimerJob.objects.failed().retry()
    timer_clock.advance("1s")
    assert (states(row), len(KEYS), len(set(KEYS))) == ({"booked"}, 2, 1)
