import pytest
from django.db import DatabaseError
from statemachine import State, StateChart

from statichart_timers import DeliveryTimeout
from statichart_timers.contrib.statemachine import ChartError
from statichart_timers.models import TimerJob
from tests.apps.charts.models import Run


def failing(error, where, *, handled=False):
    """A chart whose event `go`, also sent by a timer, runs into `error`."""

    def fail(model):
        model.note = "half done"
        raise error

    def at(*places):
        return {name: fail for name in places if name == where}

    class Failing(StateChart):
        a = State(initial=True, **at("exit"))
        b = State(final=True, **at("enter"))
        rescued = State(final=True)
        go = a.to(b, **at("validators", "cond", "before", "on", "after"))
        a.to(rescued, event="error.execution" if handled else "unused")

        def on_enter_a(self):
            self.send("go", delay=1000)

    return Failing


@pytest.mark.parametrize("where", ["validators", "cond", "before", "exit", "on", "enter", "after"])
def test_an_unhandled_error_reaches_the_caller_and_changes_nothing(where, start):
    row = start(failing(KeyError("boom"), where))
    with pytest.raises(KeyError, match="boom"):
        row.send("go")
    for each in row, Run.objects.get():
        assert (each.active_states, each.note) == ({"a"}, "")


def test_an_unhandled_error_retries_the_timer(start, timer_clock):
    start(failing(KeyError("boom"), "enter"))
    timer_clock.raise_errors = False
    [job] = timer_clock.advance("1s")
    assert (job.state, Run.objects.get().active_states) == ("retryable", {"a"})
    assert "KeyError: 'boom'" in job.last_error


@pytest.mark.parametrize("where", ["cond", "before"])
def test_an_error_that_the_chart_handles_stays_in_the_chart(where, start):
    row = start(failing(KeyError("boom"), where, handled=True))
    assert row.send("go")
    assert row.active_states == {"rescued"}


@pytest.mark.parametrize("where", ["cond", "before"])
@pytest.mark.parametrize("error", [DatabaseError("down"), DeliveryTimeout("late")])
def test_a_database_error_or_a_timeout_gets_past_the_charts_handler(error, where, start):
    row = start(failing(error, where, handled=True))
    with pytest.raises(type(error)):
        row.send("go")
    assert Run.objects.get().active_states == {"a"}


def test_an_error_in_the_handler_of_errors_gets_out(start):
    class Clumsy(StateChart):
        a = State(initial=True)
        go = a.to.itself(before=lambda: 1 / 0)
        error_execution = a.to.itself(on=lambda: [][0])

    with pytest.raises(IndexError):
        start(Clumsy).send("go")


def test_an_error_on_the_way_in_creates_no_row(start):
    class Stillborn(StateChart):
        a = State(initial=True, final=True, enter=lambda: 1 / 0)

    with pytest.raises(ZeroDivisionError):
        start(Stillborn)
    assert not Run.objects.exists()


def test_an_unhandled_error_in_scxml_content_is_logged_and_the_step_stands(start, caplog):
    row = start(
        """<state id="a"><transition event="go" target="b">
        <assign location="nowhere" expr="1"/></transition></state><state id="b"/>"""
    )
    assert row.send("go")
    assert row.active_states == {"b"}
    assert f"'{row.timer_scope}' does not handle ContentError" in caplog.text


def test_an_error_in_the_rows_own_callback_gets_out_of_an_scxml_chart(start):
    row = start(
        '<state id="a"><transition event="go" target="broken"/></state><state id="broken"/>'
    )
    with pytest.raises(RuntimeError, match="the row's callback failed"):
        row.send("go")


@pytest.mark.parametrize(
    "content",
    [
        '<log expr="_row.bad_query()"/>',
        '<if cond="_row.bad_query()"/>',
        '<foreach array="_row.bad_query()" item="x"/>',
    ],
)
def test_a_database_error_gets_out_of_scxml_content(content, start):
    row = start(
        f"""<state id="a"><transition event="go">{content}</transition>
        <transition event="error" target="b"/></state><final id="b"/>""",
        trusted=True,
    )
    with pytest.raises(DatabaseError, match="no_such_table"):
        row.send("go")
    assert type(row).objects.get().active_states == {"a"}


def test_a_chart_that_never_comes_to_rest_is_stopped(start, monkeypatch):
    monkeypatch.setattr(
        "statichart_timers.contrib.statemachine._interpreter.step.MOST_MICROSTEPS", 50
    )
    with pytest.raises(ChartError, match=r"not come to rest after 50 microsteps, in \['a'\]"):
        start('<state id="a"><transition target="a"/></state>')


def test_a_send_after_the_step_is_refused_and_not_lost_in_silence(start):
    machines = []

    class Leaky(StateChart):
        a = State(initial=True, enter=lambda machine: machines.append(machine))
        go = a.to.itself()

    start(Leaky)
    with pytest.raises(ChartError, match=r"'go' reached the machine of .* outside a step"):
        machines[0].send("go", delay="1s")
    assert not TimerJob.objects.exists()
