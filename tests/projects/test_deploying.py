"""A deploy that adds, renames and removes steps, under rows in every state."""

import json
from collections import Counter
from io import StringIO

import pytest
from django.core.management import call_command
from django.core.management.sql import emit_post_migrate_signal
from statemachine import HistoryState, State, StateChart

from statichart_timers import Snooze, timer_function
from statichart_timers._functions import _registry
from statichart_timers.contrib.statemachine import Each, Undo
from statichart_timers.models import TimerJob
from statichart_timers.operations import MoveChartState, RenameChartState
from tests.apps.charts.models import Checkout

from .checking import check, problems
from .migrating import MIGRATES
from .test_changing_workflows import apply

pytestmark = pytest.mark.django_db

DONE = []  # pairs of a row's key and what was done for it
IS_HOLDING = []


def step(name):
    """While `IS_HOLDING`, it does not finish for a row whose note names it."""

    def function(row, event):
        if IS_HOLDING and row.note == name:
            return Snooze("1h")
        return DONE.append((row.pk, name))

    return timer_function(name=f"deploy.{name}")(function)


reserve, screen, charge = step("reserve"), step("screen"), step("charge")
invoice, label = step("invoice"), step("label")


@charge.undo
def refund(row, event, result):
    return Snooze("1h") if IS_HOLDING else DONE.append((row.pk, "refund"))


class Before(StateChart):
    reserving = State(initial=True, invoke=Each(reserve, over=lambda row: [1]))
    screening = State(invoke=screen)
    charging = State(invoke=charge)
    shipping = State()
    undoing = State(invoke=Undo())
    complete = State(final=True)
    cancelled = State(final=True)

    done_invoke_reserving = reserving.to(screening)
    done_invoke_screening = screening.to(charging)
    done_invoke_charging = charging.to(shipping)
    shipped = shipping.to(complete)
    cancel = shipping.to(undoing)
    done_invoke_undoing = undoing.to(cancelled)


class After(StateChart):
    """No screening, `charging` is `paying`, an invoice follows, and `shipping` prints a label."""

    reserving = State(initial=True, invoke=Each(reserve, over=lambda row: [1]))
    paying = State(invoke=charge)
    invoicing = State(invoke=invoice)
    shipping = State(invoke=label)
    undoing = State(invoke=Undo())
    complete = State(final=True)
    cancelled = State(final=True)

    done_invoke_reserving = reserving.to(paying)
    done_invoke_paying = paying.to(invoicing)
    done_invoke_invoicing = invoicing.to(shipping)
    shipped = shipping.to(complete)
    cancel = shipping.to(undoing)
    done_invoke_undoing = undoing.to(cancelled)


@pytest.fixture(autouse=True)
def _fresh():
    DONE.clear()
    IS_HOLDING.clear()


def end_migrate():
    emit_post_migrate_signal(0, False, "default", stdout=(output := StringIO()))
    return output.getvalue()


def scopes(state):
    return [row.timer_scope for row in Checkout.objects.in_state(state).order_by("pk")]


def test_fifty_rows_in_flight_come_through(monkeypatch, timer_clock):
    monkeypatch.setattr(Checkout, "chart", Before)
    IS_HOLDING.append(True)
    places = "reserve", "screen", "charge", "ship", "undo"
    rows = [Checkout.objects.create(note=place) for place in places for _ in range(10)]
    timer_clock.advance("1s")
    for row in rows[40:]:
        row.send("cancel")
    timer_clock.advance("1s")
    states = Counter(Checkout.objects.values_list("chart_states", flat=True))
    assert (list(states.values()), problems()) == ([10] * 5, [])

    monkeypatch.setattr(Checkout, "chart", After)
    monkeypatch.delitem(_registry, screen.name)
    IS_HOLDING.clear()
    found = json.loads(check("--json")[0])["problems"]
    assert {(each["kind"], each["name"]): each["rows"] for each in found} == {
        ("no_function", screen.name): [],
        ("no_state", "charging"): scopes("charging"),
        ("no_state", "screening"): scopes("screening"),
        ("stuck_not_started", "shipping"): scopes("shipping"),
    }
    assert f"They are: {', '.join(scopes('screening'))}\n" in check()[0]

    apply(RenameChartState("checkout", "charging", "paying"), "charts")
    apply(MoveChartState("checkout", "screening", to="paying"), "charts")
    assert end_migrate() == ""
    call_command("timers_backfill", "charts.Checkout", stdout=StringIO())
    assert (problems(), len(scopes("paying"))) == ([], 20)

    timer_clock.advance("2h")
    for row in rows[:40]:
        row.send("shipped")
    expected = {
        **dict.fromkeys(places[:2], "reserve charge invoice label"),
        "charge": "reserve screen charge invoice label",
        "ship": "reserve screen charge label",
        "undo": "reserve screen charge refund",
    }
    for row in Checkout.objects.all():
        assert " ".join(name for pk, name in DONE if pk == row.pk) == expected[row.note]
        assert row.active_states == {"cancelled" if row.note == "undo" else "complete"}
    assert not TimerJob.objects.pending() | TimerJob.objects.failed()


def test_a_step_that_was_merged_into_the_next_does_not_skip_that(monkeypatch, timer_clock):
    monkeypatch.setattr(Checkout, "chart", Before)
    IS_HOLDING.append(True)
    row = Checkout.objects.create(note="screen")
    timer_clock.advance("1s")
    monkeypatch.setattr(Checkout, "chart", After)
    apply(RenameChartState("checkout", "screening", "paying"), "charts")
    IS_HOLDING.clear()
    timer_clock.advance("2h")
    assert problems() == [("stuck_changed", "charts.checkout", "paying", 1, row.timer_scope)]
    call_command("timers_backfill", "--all", stdout=StringIO())
    timer_clock.advance("1s")
    assert [name for _, name in DONE] == ["reserve", "screen", "charge", "invoice", "label"]


def test_timers_check_names_an_undo_that_is_gone_and_may_be_needed(monkeypatch, timer_clock):
    monkeypatch.setattr(Checkout, "chart", Before)
    ended, waiting = Checkout.objects.create(), Checkout.objects.create()
    timer_clock.advance("1s")
    ended.send("shipped")
    monkeypatch.delitem(_registry, name := f"{charge.name}.undo")
    assert problems() == [("no_undo", "charts.checkout", name, 1, waiting.timer_scope)]


def desk(*, has_triage):
    class Desk(StateChart):
        class live(State.Parallel):
            class work(State.Compound):
                new = State(initial=True)
                open = State(invoke=label)
                last = HistoryState()
                take = new.to(open)
                if has_triage:
                    triage = State()
                    sort = new.to(triage)

            class billing(State.Compound):
                billed = State(initial=True, invoke=charge)

        held = State()
        hold = live.to(held)
        release = held.to(live.work.last)

        def on_enter_open(self):
            if self.model.amount:
                raise RuntimeError("not now")

    return Desk


@pytest.fixture
def in_triage(monkeypatch, timer_clock):
    monkeypatch.setattr(Checkout, "chart", desk(has_triage=True))
    row = Checkout.objects.create()
    row.send("sort")
    timer_clock.advance("1s")
    monkeypatch.setattr(Checkout, "chart", (old := Checkout.chart, desk(has_triage=False))[1])
    return row, old


def test_a_move_leaves_other_regions_alone_and_follows_later_operations(in_triage, timer_clock):
    apply(MoveChartState("checkout", "triage", to="sorting"), "charts")
    apply(MoveChartState("checkout", "sorting", to="opened"), "charts")
    apply(RenameChartState("checkout", "opened", "open"), "charts")
    assert end_migrate() == ""
    timer_clock.advance("1s")
    assert ([name for _, name in DONE], problems()) == (["charge", "label"], [])


@pytest.mark.parametrize(("to", "expected"), [("open", "open"), ("held", "new")])
def test_a_history_that_remembers_the_state_follows(to, expected, in_triage, monkeypatch):
    row, old = in_triage
    with monkeypatch.context() as patch:
        patch.setattr(Checkout, "chart", old)
        row.send("hold")
    apply(MoveChartState("checkout", "triage", to=to), "charts")
    assert (end_migrate(), problems()) == ("", [])
    row.send("release")
    assert expected in row.active_states


def test_a_row_that_cannot_enter_is_named_and_left_for_backfill(in_triage, timer_clock):
    row, _ = in_triage
    Checkout.objects.update(amount=1)
    apply(MoveChartState("checkout", "triage", to="open"), "charts")
    assert "RuntimeError: not now Mend that, and run timers_backfill." in end_migrate()
    assert list(Checkout.objects.stuck()) == [row]
    Checkout.objects.update(amount=0)
    call_command("timers_backfill", "charts", stdout=StringIO())
    timer_clock.advance("1s")
    assert ([name for _, name in DONE], problems()) == (["charge", "label"], [])


@MIGRATES
def test_it_runs_and_reverses_in_a_real_migration(project):
    project.migrate()
    tickets = project.model("Ticket").objects
    tickets.create(chart_states="lost", chart_status="done")
    project.add("MoveChartState('ticket', 'lost', to='closed')")
    project.migrate()
    project.migrate("store", "0001")
    assert tickets.get().chart_states == "closed"
    with pytest.raises(ValueError, match="to itself"):
        MoveChartState("ticket", "lost", to="lost")
