"""A function's result is taken in its own attempt when that changes nothing but the speed."""

from contextlib import suppress

import pytest
from django.db import connection, transaction
from django.db.models import TextField, Value
from django.db.models.functions import Concat
from statemachine import State, StateChart

from statichart_timers import Retry, Snooze, current_timer, timer_function
from statichart_timers.contrib.statemachine import ChartModel
from statichart_timers.models import TimerJob
from tests.apps.charts.models import Run

from .sagas import (  # noqa: F401
    CALLS,
    KEYS,
    SCRIPT,
    clock,
    fresh_script,
    long,
    plain,
    scripted,
    states,
)

pytestmark = pytest.mark.usefixtures("clock")
elsewhere = scripted("elsewhere", has_undo=False, delivery="elsewhere")


@timer_function(retry=Retry(attempts=1))
def only_once(row, event):
    pass


def two_steps(function=plain):
    class TwoSteps(StateChart):
        one = State(initial=True, invoke=function)
        two = State(invoke=plain)
        ended = State(final=True)
        cancelled = State(final=True)

        done_invoke_one = one.to(two, on="take")
        done_invoke_two = two.to(ended)
        cancel = one.to(cancelled)

        def take(self):
            KEYS["step"].add(current_timer().idempotency_key)
            return SCRIPT["step"] and SCRIPT["step"].pop(0)(self.model)

    return TwoSteps


def messages():
    return TimerJob.objects.filter(kind="message", event="done.invoke").count()


def test_a_step_is_one_timer_and_reads_its_row_once(start, timer_clock):
    start(two_steps())
    queries = []
    with connection.execute_wrapper(lambda run, sql, *rest: queries.append(sql) or run(sql, *rest)):
        assert len(timer_clock.advance("1s")) == 2
    on_row = [each.split()[0] for each in queries if '"charts_run"' in each]
    assert on_row == ["SELECT", "SELECT", "UPDATE"] * 2  # the first is the function's
    assert states(Run.objects.get()) == "ended"


def test_a_functions_own_rollback_spares_its_later_writes_and_the_step(start, timer_clock):
    def write_twice(row):
        with suppress(KeyError), transaction.atomic():
            Run.objects.update(note="lost")
            raise KeyError
        Run.objects.update(note=Concat("note", Value("kept"), output_field=TextField()))

    SCRIPT.update(plain=[write_twice], step=[lambda row: Run.objects.update(note="lost") / 0])
    row = start(two_steps())
    timer_clock.advance("1s")
    assert (states(row), row.note) == ("ended", "kept")


def test_the_step_sees_what_the_function_wrote(start, timer_clock):
    SCRIPT["plain"] = [lambda row: Run.objects.update(note="written")]
    SCRIPT["step"] = [lambda row: CALLS.append(row.note)]
    start(two_steps())
    timer_clock.advance("1s")
    assert (CALLS, Run.objects.get().note) == (["plain", "written", "plain"], "written")


def test_an_event_that_was_posted_earlier_has_its_turn_first(start, timer_clock):
    SCRIPT["plain"] = [lambda row: row.chart_post("cancel")]
    row = start(two_steps())
    timer_clock.advance("1s")
    assert states(row) == "cancelled"


@pytest.mark.parametrize(
    "answer",
    [lambda row: Run.objects.update(note="lost") / 0, Run.bad_query, lambda row: Snooze("30s")],
)
def test_a_step_that_fails_or_snoozes_is_repeated_alone_under_one_key(answer, start, timer_clock):
    SCRIPT["step"] = [answer, answer]
    row = start(two_steps())
    timer_clock.advance("1h")
    assert (states(row), row.note, CALLS, messages()) == ("ended", "", ["plain", "plain"], 1)
    assert len(KEYS["step"]) == 1
    assert not KEYS["step"] & KEYS["plain"]


def test_a_step_that_takes_the_attempt_down_does_so_once(start, timer_clock):
    def time_out(row):
        raise SystemExit

    SCRIPT["step"] = [time_out] * 3
    row = start(two_steps())
    timer_clock.advance("1d")
    assert (states(row), CALLS) == ("ended", ["plain"] * 3)


@pytest.mark.parametrize("function", [long, elsewhere, only_once])
def test_other_functions_send_a_message(function, start, timer_clock, settings):
    settings.STATICHART_TIMERS = {"DELIVERIES": {"elsewhere": {}}}
    row = start(two_steps(function))
    timer_clock.advance("1s")
    assert (states(row), messages()) == ("ended", 1)


def test_a_models_own_on_timer_gets_a_message(start, timer_clock, monkeypatch):
    monkeypatch.setattr(Run, "on_timer", lambda row, event: ChartModel.on_timer(row, event))
    row = start(two_steps())
    timer_clock.advance("1s")
    assert (states(row), messages()) == ("ended", 2)
