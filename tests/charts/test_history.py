"""`chart_history` and `chart_steps()`."""

import time
from datetime import timedelta
from types import SimpleNamespace

import pytest
from django.apps import apps
from django.db import connection, transaction
from django.test.utils import CaptureQueriesContext
from django.utils import timezone
from statemachine import State, StateChart
from statemachine.contrib.timeout import timeout

from statichart_timers._worker import upkeep
from statichart_timers.contrib.statemachine import ChartError, ChartStep
from statichart_timers.contrib.statemachine._storage import history_upkeep
from statichart_timers.contrib.statemachine.models import StoredStep
from tests.apps.charts.models import Checkout, Run

from .test_invoking import Parcel, child, fetch, waiting_for


@pytest.fixture(autouse=True)
def _with_history(monkeypatch, timer_clock):
    monkeypatch.setattr(Run, "chart_history", "90d")


class Door(StateChart):
    class shut(State.Compound):
        unlocked = State(initial=True)
        locked = State()
        lock = unlocked.to(locked)

    opening = State()
    open = State()

    push = shut.to(opening)
    opening.to(open)
    close = open.to(shut)

    def on_enter_open(self):
        self.send("close", delay="1m")


def steps(row):
    return [(step.event, step.exited, step.entered, step.cause) for step in row.chart_steps()]


def test_each_set_of_transitions_is_a_step_with_its_time_and_cause(start, timer_clock):
    began = timezone.now()
    row = start(Door)
    row.send("push", secret="4111")
    row.send("lock")  # no transition takes it
    timer_clock.advance("1m")
    row.chart_post("lock")
    timer_clock.advance("1s")
    assert steps(row) == [
        (None, (), ("shut", "unlocked"), "start"),
        ("push", ("unlocked", "shut"), ("opening",), "send"),
        (None, ("opening",), ("open",), "send"),
        ("close", ("open",), ("shut", "unlocked"), "timer"),
        ("lock", ("unlocked",), ("locked",), "post"),
    ]
    closed = row.chart_steps()[3]
    assert isinstance(closed, ChartStep)
    assert closed.at - began == pytest.approx(timedelta(minutes=1), abs=timedelta(seconds=1))
    assert "4111" not in str(list(StoredStep.objects.values()))


@pytest.mark.parametrize(
    ("invoke", "cause"),
    [(fetch, "invocation"), (child(Parcel), "invocation"), (timeout(60), "timer")],
)
def test_the_end_of_an_invocation_is_a_step(invoke, cause, start, timer_clock):
    row = start(waiting_for(invoke))
    timer_clock.advance("2h")
    [_, (event, *rest)] = steps(row)
    assert event.startswith("done.invoke.busy")
    assert rest == [("busy",), ("idle",), cause]


def test_a_child_records_that_its_parent_ended_it(start):
    row = start(waiting_for(child(Parcel)))
    row.send("leave")
    assert steps(Run.objects.get(source="Parcel"))[-1] == (
        "cancel.invoke",
        ("moving",),
        (),
        "parent",
    )


def test_a_step_that_rolls_back_leaves_no_history(start):
    row = start(Door)
    with transaction.atomic():
        row.send("push")
        assert len(steps(row)) == 3
        transaction.set_rollback(True)
    assert len(steps(row)) == 1


def test_any_name_that_a_wildcard_takes_can_be_stored(start):
    row = start('<state id="a"><transition event="*" target="b"/></state><state id="b"/>')
    row.send("a\0b")
    assert steps(row)[-1] == ("a\\x00b", ("a",), ("b",), "send")


def test_a_deleted_row_takes_its_own_steps_along(start):
    first, second, third = start(Door), start(Door), start(Door)
    first.delete()
    Run.objects.filter(pk=second.pk).delete()
    assert list(StoredStep.objects.values_list("scope", flat=True)) == [third.timer_scope]


def test_upkeep_prunes_expired_steps_in_bounded_batches(start, timer_clock, monkeypatch):
    old = [start(Door) for _ in range(3)]
    timer_clock.advance("2d")
    young = start(Door)
    timer_clock.advance("89d")
    monkeypatch.setattr(upkeep, "BATCH", 2)
    monkeypatch.setattr(upkeep, "PRUNE_FOR", 0)
    rounds = upkeep.Upkeep("default", every=0)
    rounds.run_if_due()
    assert StoredStep.objects.count() == 2
    rounds.run_if_due()
    assert [len(steps(row)) for row in [*old, young]] == [0, 0, 0, 1]


def test_upkeep_rests_between_rounds(start, timer_clock, monkeypatch):
    monkeypatch.setattr(upkeep, "PRUNE_EVERY", 0)
    row, rounds = start(Door), upkeep.Upkeep("default", every=0)
    rounds.run_if_due()
    timer_clock.advance("91d")
    rounds.run_if_due()
    assert len(steps(row)) == 1
    later = time.monotonic() + history_upkeep.REST
    monkeypatch.setattr(history_upkeep, "time", SimpleNamespace(monotonic=lambda: later))
    rounds.run_if_due()
    assert steps(row) == []


def test_a_model_without_a_history_stores_none_and_says_so(db):
    with CaptureQueriesContext(connection) as queries:
        row = Checkout.objects.create()
        with pytest.raises(ChartError, match=r"keeps no steps\. Give it a chart_history"):
            row.chart_steps()
        row.delete()
    assert StoredStep._meta.db_table not in str(queries.captured_queries)


@pytest.mark.parametrize("value", ["soon", 90, True])
def test_the_checks_refuse_a_history_that_is_no_duration(value, db, monkeypatch):
    assert Run.check() == []
    monkeypatch.setattr(Run, "chart_history", value)
    [error] = Run.check()
    assert error.id == "statichart_timers.E103"
    assert "charts.Run.chart_history" in error.msg


def test_the_checks_and_a_step_name_the_app_that_is_missing(start, monkeypatch):
    monkeypatch.delitem(apps.app_configs, "statichart_timers_charts")
    [error] = Run.check()
    assert "Add 'statichart_timers.contrib.statemachine' to INSTALLED_APPS" in error.msg
    with pytest.raises(ChartError, match="INSTALLED_APPS"):
        start(Door)
