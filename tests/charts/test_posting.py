"""A posted event is never lost in silence."""

import pytest
from django.core.management import call_command
from statemachine import State, StateChart

from statichart_timers import Snooze, timer_function
from statichart_timers.contrib.statemachine import ChartError
from statichart_timers.models import TimerJob
from tests.apps.charts.models import Run

SNOOZES = []


@timer_function
def begin_payment(row, event):
    return SNOOZES.pop() if SNOOZES else None


class Payment(StateChart):
    starting = State(initial=True, invoke=begin_payment)
    unpaid = State()
    packing = State()
    sent = State()
    closed = State(final=True)

    done_invoke_starting = starting.to(unpaid)
    paid = unpaid.to(packing)
    packed = packing.to(sent)
    remark = unpaid.to.itself(internal=True, on="note_down")
    close = starting.to(closed) | unpaid.to(closed) | sent.to(closed)

    def note_down(self, text):
        self.model.note += text


@pytest.fixture
def row(start, timer_clock, monkeypatch):
    """Its function is pending for an hour."""
    monkeypatch.setattr(Run, "chart_history", "1d")
    SNOOZES[:] = [Snooze("1h")]
    row = start(Payment)
    timer_clock.advance("1s")
    return row


def after(clock, row, duration="2h"):
    clock.advance(duration)
    row.refresh_from_db()
    return row.active_states


def outcomes(event):
    return list(TimerJob.objects.filter(event=event).values_list("state", "discard_status"))


def unexpected(row):
    return [step.event for step in row.chart_steps() if step.cause == "unexpected"]


def test_a_webhook_may_overtake_its_call_and_another_webhook(row, timer_clock):
    row.chart_post("packed")
    row.chart_post("paid")
    assert after(timer_clock, row, "1m") == {"starting"}
    assert after(timer_clock, row) == {"sent"}
    assert outcomes("paid") == outcomes("packed") == [("delivered", "")]
    assert '"kept"' not in row.chart_data


def test_kept_events_keep_their_order(row, timer_clock):
    for text in "abc":
        row.chart_post("remark", text=text)
        timer_clock.advance("1s")
        row.send("paid")  # a step that takes nothing
    row.chart_post("paid")
    assert (after(timer_clock, row), row.note) == ({"packing"}, "abc")


def test_what_is_left_when_no_function_remains_is_unexpected(row, timer_clock):
    row.chart_post("packed")
    row.chart_post("packed")
    assert after(timer_clock, row) == {"unpaid"}
    row.chart_post("packed")
    timer_clock.advance("1s")
    assert outcomes("packed") == [("discarded", "unexpected")] * 3
    assert unexpected(row) == ["packed"] * 3


def test_a_deferred_event_is_kept_until_the_machine_ends(row, timer_clock, monkeypatch):
    monkeypatch.setattr(Run, "chart_defer", ["packed"])
    row.chart_post("packed")
    timer_clock.advance("400d")
    assert outcomes("packed") == [("scheduled", "")]
    row.send("close")
    assert (outcomes("packed"), unexpected(row)) == ([("discarded", "unexpected")], ["packed"])


def test_a_deferred_event_is_taken_long_after_the_last_function(row, timer_clock, monkeypatch):
    monkeypatch.setattr(Run, "chart_defer", ["packed"])
    row.chart_post("packed")
    timer_clock.advance("30d")
    row.send("paid")
    assert after(timer_clock, row) == {"sent"}


def test_an_event_that_starts_the_machine_is_kept_too(start, timer_clock):
    start(Payment).delete()
    [row] = Run.objects.bulk_create([Run(source="Payment")])
    row.chart_post("paid")
    assert after(timer_clock, row) == {"packing"}


def test_send_keeps_nothing(row, timer_clock):
    assert row.send("paid") is False
    assert after(timer_clock, row) == {"unpaid"}


def test_a_repeat_is_dropped_even_after_pruning(row, timer_clock):
    for key, text in [("e1", "a"), ("e1", "b"), (2, "c"), ("2", "d")]:
        row.chart_post("remark", text=text, dedup_key=key)
    timer_clock.advance("2h")
    call_command("timers_prune", "--older-than", "0s")
    assert not outcomes("remark")
    row.chart_post("remark", text="e", dedup_key="e1")
    row.chart_post("paid", dedup_key="e1")  # another event
    assert (after(timer_clock, row), row.note) == ({"packing"}, "ac")


@pytest.mark.parametrize("key", ["", True, 1.5, ["a"]])
def test_a_bad_dedup_key_is_refused(key, row):
    with pytest.raises(ChartError, match="dedup_key must be"):
        row.chart_post("paid", dedup_key=key)


def test_an_unknown_name_is_refused_and_its_timer_is_retried(row, timer_clock):
    with pytest.raises(ChartError, match="no transition for 'payed'"):
        row.chart_post("payed")
    timer_clock.raise_errors = False
    row.timers.arm("refunded", after="0s")
    timer_clock.advance("1s")
    job = TimerJob.objects.get(event="refunded")
    assert job.state == "retryable"
    assert "no transition for 'refunded'" in job.last_error


def test_an_scxml_chart_may_ignore_its_own_send(start, timer_clock):
    start('<state id="a"><onentry><send event="idle" delay="1s"/></onentry></state>')
    timer_clock.advance("1s")
    assert outcomes("idle") == [("delivered", "")]


def test_an_scxml_chart_keeps_an_event_too(start, timer_clock, monkeypatch):
    monkeypatch.setattr(Run, "chart_invokes", {"begin": begin_payment})
    SNOOZES[:] = [Snooze("1h")]
    row = start(
        """<state id="a">
          <invoke type="python" src="begin"/><transition event="done.invoke" target="b"/>
        </state>
        <state id="b"><transition event="paid" target="c"/></state><final id="c"/>"""
    )
    row.chart_post("paid.card")
    assert after(timer_clock, row) == {"c"}
