"""A callback that returns what a `@timer_handler` may return is never ignored."""

from datetime import timedelta

import pytest
from statemachine import State, StateChart

from statichart_timers import Discarded, Snooze
from statichart_timers.contrib.statemachine import ChartError
from tests.apps.charts.models import Run
from tests.support.timers import fire

PLACES = ["validators", "cond", "unless", "before", "exit", "on", "enter", "after"]


def answering(answers, where, *, catches_errors=True):
    def answer(model):
        model.note += "tried "
        return answers.pop() if answers else where == "cond"

    def at(*places):
        return {name: answer for name in places if name == where}

    class Answering(StateChart):
        catch_errors_as_events = catches_errors
        a = State(initial=True, **at("exit"))
        b = State(final=True, **at("enter"))
        rescued = State(final=True)
        go = a.to(b, **at("validators", "cond", "unless", "before", "on", "after"))
        error_execution = a.to(rescued)

        def on_enter_a(self):
            self.send("go", delay="1s")

    return Answering


@pytest.mark.parametrize("catches_errors", [True, False])
@pytest.mark.parametrize("where", PLACES)
def test_a_snooze_undoes_the_step_and_brings_the_timer_back(
    where, catches_errors, start, timer_clock
):
    row = start(answering([Snooze("1h")], where, catches_errors=catches_errors))
    timer_clock.advance("1s")
    job = row.timers.all().get()
    assert (job.run_at, job.last_error) == (timer_clock.now() + timedelta(hours=1), "")
    assert Run.objects.values_list("chart_states", "note").get() == ("a", "")
    assert [job.state for job in timer_clock.advance("1h")] == ["delivered"]
    assert Run.objects.values_list("chart_states", "note").get() == ("b", "tried ")


def test_a_rows_callback_can_snooze_an_scxml_chart(start, timer_clock, monkeypatch):
    def on_enter_noted(row):
        Run.objects.update(note="written")
        return Snooze("1h")

    monkeypatch.setattr(Run, "on_enter_noted", on_enter_noted)
    row = start(
        """<state id="a"><onentry><send event="t" delay="1s"/></onentry>
        <transition event="t" target="noted"><send event="u" delay="1s"/></transition></state>
        <state id="noted"/>"""
    )
    timer_clock.advance("1s")
    assert row.timers.all().get().run_at == timer_clock.now() + timedelta(hours=1)
    assert Run.objects.values_list("chart_states", "note").get() == ("a", "")


@pytest.mark.parametrize(("where", "state"), [("cond", "a"), ("on", "b")])
def test_discarded_is_recorded_on_the_timer_and_the_step_stands(where, state, start, timer_clock):
    start(answering([Discarded("refunded")], where))
    [job] = timer_clock.advance("1s")
    assert (job.state, job.discard_status) == ("discarded", "refunded")
    assert Run.objects.values_list("chart_states", "note").get() == (state, "tried ")


@pytest.mark.parametrize("answer", [Snooze("1h"), Discarded("refunded")])
@pytest.mark.parametrize("where", ["cond", "on"])
def test_with_no_timer_to_answer_it_is_refused_by_name(where, answer, start):
    row = start(answering([answer], where))
    message = rf"'answer' of Answering returned {type(answer).__name__}\(.*only when a timer fires"
    with pytest.raises(ChartError, match=message):
        row.send("go")
    assert Run.objects.values_list("chart_states", "note").get() == ("a", "")


def test_a_worker_snoozes_the_timer_and_spends_no_attempt(transactional_db, start):
    row = start(answering([Snooze("1h")], "on"))
    row.timers.all().make_due()
    fire()
    job = row.timers.all().get()
    assert (job.state, job.attempts) == ("scheduled", 0)
    assert job.run_at - job.created_at >= timedelta(hours=1)
    assert Run.objects.values_list("chart_states", "note").get() == ("a", "")
