"""Promise 24: what was done is undone once."""

import pytest
from cryptography.fernet import Fernet
from statemachine import State, StateChart

from statichart_timers import Discarded, InvalidTimer, Snooze, current_timer, timer_function
from statichart_timers.contrib.fernet import reencrypt
from statichart_timers.contrib.statemachine import ChartError, Each, Undo
from statichart_timers.contrib.statemachine.models import StoredCall
from statichart_timers.models import TimerJob
from tests.apps.charts.models import Run

from .sagas import (  # noqa: F401
    CALLS,
    KEYS,
    SCRIPT,
    a,
    alerts,
    b,
    clock,
    fresh_script,
    leftovers,
    long,
    plain,
    saga,
    states,
)

pytestmark = pytest.mark.usefixtures("clock")


def test_each_call_is_undone_once_and_newest_first(start, timer_clock):
    row = start(saga(Each(a, over=lambda row: [1, 2]), b))
    timer_clock.advance("1s")
    for _ in range(2):
        row.send("cancel")
        timer_clock.advance("1s")
    assert (CALLS, states(row)) == (["a 1", "a 2", "b", "-b", "-a 2", "-a 1"], "undone")
    assert len(set.union(*KEYS.values())) == 6
    row.send("end")
    assert (leftovers(), alerts()) == (0, [])


def test_a_function_that_never_started_is_skipped(start, timer_clock):
    row = start(saga(a, b))
    row.send("cancel")
    timer_clock.advance("1s")
    assert (CALLS, states(row), alerts()) == ([], "undone", [])


@pytest.mark.parametrize("answer", [KeyError("declined"), Discarded("declined")])
def test_a_function_that_gave_up_is_skipped_with_no_alert(answer, start, timer_clock):
    SCRIPT["b"] = [answer]
    row = start(saga(a, b))
    timer_clock.advance("1h")
    assert (CALLS, states(row), alerts()) == (["a", "b", "-a"], "undone", [])


@pytest.mark.parametrize("is_cancelled", [False, True])
def test_a_function_that_used_up_its_attempts_is_skipped_with_an_alert(
    is_cancelled, start, timer_clock
):
    SCRIPT["b"] = [OSError()] * 3
    row = start(saga(a, b))
    timer_clock.advance("1s")
    if is_cancelled:
        row.send("cancel")
    timer_clock.advance("1h")
    assert (CALLS, states(row), alerts()) == (["a", "b", "b", "b", "-a"], "undone", ["saga.b"])


@pytest.mark.parametrize("function", [b, long])
@pytest.mark.parametrize("first", [OSError("no answer"), Snooze("10m")])
def test_a_function_that_may_have_had_an_effect_goes_on_under_its_key(
    first, function, start, timer_clock
):
    name = function.name.removeprefix("saga.")
    SCRIPT[name] = [first]
    row = start(saga(a, function))
    timer_clock.advance("1s")
    row.send("cancel")
    timer_clock.advance("1h")
    assert (CALLS, states(row)) == (["a", name, name, f"-{name}", "-a"], "undone")
    assert len(KEYS[name]) == 1


@pytest.mark.parametrize("is_left_first", [False, True])
def test_a_function_that_an_operator_cancelled_in_doubt_is_skipped_with_an_alert(
    is_left_first, start, timer_clock
):
    SCRIPT["b"] = [OSError("no answer")]
    row = start(saga(a, b))
    timer_clock.advance("1s")
    steps = [TimerJob.objects.filter(event=b.name).cancel_pending, lambda: row.send("cancel")]
    for step in reversed(steps) if is_left_first else steps:
        step()
    timer_clock.advance("1h")
    assert (CALLS, states(row), alerts()) == (["a", "b", "-a"], "undone", ["saga.b"])


def test_a_function_without_an_undo_ends_with_its_state(start, timer_clock):
    SCRIPT["plain"] = [OSError()]
    row = start(saga(a, plain))
    timer_clock.advance("1s")
    row.send("cancel")
    timer_clock.advance("1h")
    assert CALLS == ["a", "plain", "-a"]


def test_a_long_function_that_returns_after_its_state_was_left_is_undone(start, timer_clock):
    def cancel_midway(row):
        row.send("cancel")
        current_timer().save_checkpoint(1)
        return "LONG"

    SCRIPT["long"] = [cancel_midway]
    row = start(saga(long, b))
    timer_clock.advance("1s")
    assert (CALLS, states(row)) == (["long", "-long"], "undone")


def test_since_goes_back_to_the_latest_entry(start, timer_clock):
    row = start(saga(a, b, Undo(since="two")))
    for event in "again", "cancel", "cancel":
        timer_clock.advance("1s")
        row.send(event)
    timer_clock.advance("1s")
    assert CALLS == ["a", "b", "b", "-b"]


def test_since_a_state_that_was_never_entered_undoes_nothing(start, timer_clock):
    SCRIPT["b"] = [KeyError()]
    row = start(saga(a, b, Undo(since="waiting")))
    timer_clock.advance("1s")
    assert (CALLS, states(row)) == (["a", "b"], "undone")


def test_an_undo_that_is_left_and_entered_again_keeps_its_key(start, timer_clock):
    SCRIPT["-b"] = [OSError()] * 2
    row = start(saga(a, b))
    for _ in range(2):
        timer_clock.advance("1s")
        row.send("cancel")
    timer_clock.advance("1h")
    assert (CALLS[2:], len(KEYS["-b"])) == (["-b", "-b", "-b", "-a"], 1)


def test_an_undo_that_failed_for_good_is_retried_and_goes_on(start, timer_clock):
    SCRIPT["-b"] = [OSError()] * 2
    row = start(saga(a, b))
    timer_clock.advance("1s")
    row.send("cancel")
    timer_clock.advance("30d")
    assert (CALLS[2:], states(row), alerts()) == (["-b", "-b"], "undoing", ["saga.b.undo"])
    assert TimerJob.objects.failed().retry() == 1
    timer_clock.advance("1s")
    assert (CALLS[4:], states(row), alerts(), len(KEYS["-b"])) == (["-b", "-a"], "undone", [], 1)


def test_it_waits_for_a_function_of_another_region(start, timer_clock):
    class Trip(StateChart):
        class both(State.Parallel):
            class hotel(State.Compound):
                booking = State(initial=True, invoke=a)
                stay = booking.to.itself(internal=True)

            class plans(State.Compound):
                idle = State(initial=True)
                undoing = State(invoke=Undo())
                cancel = idle.to(undoing)
                done_invoke_undoing = undoing.to(idle)

    SCRIPT["a"] = [Snooze("1h")]
    start(Trip).send("cancel")
    timer_clock.advance("2h")
    assert CALLS == ["a", "a", "-a"]


@pytest.mark.parametrize("how", ["end", "delete"])
def test_nothing_is_kept_of_a_machine_that_ends_while_a_function_runs(how, start, timer_clock):
    def end_midway(row):
        row.send(how) if how == "end" else Run.objects.get().delete()
        return "B"

    SCRIPT["b"] = [end_midway]
    start(saga(a, b))
    timer_clock.advance("1h")
    assert (CALLS, leftovers(), alerts()) == (["a", "b"], 0, [])


def test_scxml_reaches_each_and_undo(start, timer_clock, scxml, monkeypatch):
    named = {"all": Each(a, over=lambda row: [1, 2]), "undo": Undo(since="one")}
    monkeypatch.setattr(Run, "chart_invokes", named)
    body = """<datamodel><data id="got"/></datamodel>
        <state id="one"><invoke type="python" src="all"/>
          <transition event="done.invoke" target="two">
            <assign location="got" expr="_event.data"/></transition></state>
        <state id="two"><invoke type="python" src="undo"/>
          <transition event="done.invoke" target="end"/></state>
        <final id="end"/>"""
    for datamodel in "python", "ecmascript":
        CALLS.clear()
        row = start(scxml(body, f'datamodel="{datamodel}"'))
        timer_clock.advance("1s")
        assert (states(row), row.datamodel["got"]) == ("end", ["A 1", "A 2"])
        assert (CALLS, leftovers()) == (["a 1", "a 2", "-a 2", "-a 1"], 0)


def test_what_an_undo_needs_is_encrypted_and_outlasts_its_timer(start, timer_clock, keys):
    old, new = Fernet.generate_key(), Fernet.generate_key()
    keys(old)
    row = start(saga(Each(a, over=lambda row: ["secret"]), plain))
    timer_clock.advance("1s")
    call = StoredCall.objects.get()
    assert b"secret" not in bytes(call.data) + bytes(call.result).lower()
    TimerJob.objects.all().delete()
    keys(new, old)
    reencrypt(TimerJob.objects.all())
    keys(new)
    row.send("cancel")
    timer_clock.advance("1s")
    assert CALLS[-1] == "-a secret"


@pytest.mark.once
def test_mistakes_are_named(start):
    with pytest.raises(ChartError, match="names a state that Saga does not have"):
        start(saga(Undo(since="nowhere"), b))
    with pytest.raises(ChartError, match="since must be a state or its id, not 7"):
        Undo(since=7)
    with pytest.raises(InvalidTimer, match=r"must be a function of \(row, event, result\)"):
        timer_function(name="saga.short")(lambda row, event: None).undo(lambda row, event: None)
