"""Renames and `timers_check`, while machines wait for functions, children and each other."""

import pytest
from django.apps import apps
from django.db import connection
from django.db.migrations.state import ProjectState
from statemachine import State, StateChart
from statemachine.contrib.timeout import timeout

from statichart_timers._functions import _registry
from statichart_timers.contrib.statemachine.models import ChildChart
from statichart_timers.models import TimerJob
from statichart_timers.operations import RenameChartState, RenameTimerHost
from tests.apps.charts.models import CHARTS, Run, TrustedRun
from tests.apps.purchases.models import Parcel, Purchase, charge
from tests.support.timers import fire
from tests.support.waits import waits_of

from .checking import problems

pytestmark = pytest.mark.django_db

PARENT = """<scxml><state id="s"><transition event="done.invoke" target="end"/>
    <onentry><send target="#_kid" event="go" delay="1h"/></onentry>
    <invoke id="kid"><content><scxml>
      <state id="c"><transition event="go" target="f"/></state><final id="f"/>
    </scxml></content></invoke></state><final id="end"/></scxml>"""


def apply(operation, app, *, backwards=False):
    state, editor = ProjectState.from_apps(apps), connection.schema_editor()
    run = operation.database_backwards if backwards else operation.database_forwards
    run(app, editor, state, state)


@pytest.fixture
def parent(tmp_path):
    (path := tmp_path / "parent.scxml").write_text(PARENT)
    return Run.objects.create(source=str(path))


def test_a_child_finds_its_parent_under_the_new_name_of_its_model(parent, timer_clock):
    columns = Run.objects.values().get()
    TrustedRun.objects.bulk_create([TrustedRun(**columns)])
    Run.objects.all()._raw_delete("default")  # as if the table had been renamed
    apply(RenameTimerHost("charts.Run", "charts.TrustedRun"), "charts")

    assert ChildChart.objects.get().chart_owner == f"charts.trustedrun:{parent.pk}"
    timer_clock.advance("2h")
    assert TrustedRun.objects.get().active_states == {"end"}


def test_a_parent_holds_its_child_by_the_new_name_and_back():
    purchase = Purchase.objects.create(shipping_ms=60_000)
    fire(), fire()
    before = Purchase.objects.get().chart_data
    rename = RenameTimerHost("purchases.Parcel", "charts.Run")
    apply(rename, "purchases")
    purchase.refresh_from_db()
    assert waits_of(purchase)[0].scope == f"charts.run:{Parcel.objects.get().pk}"
    assert "purchases.parcel" not in purchase.chart_data
    apply(rename, "purchases", backwards=True)
    assert Purchase.objects.get().chart_data == before


def test_a_renamed_state_gets_the_result_that_it_was_waiting_for(monkeypatch, timer_clock):
    class Before(StateChart):
        busy = State(initial=True, invoke=timeout(60))
        end = State(final=True)
        done_invoke_busy = busy.to(end)

    class After(StateChart):
        working = State(initial=True, invoke=timeout(60))
        end = State(final=True)
        done_invoke_working = working.to(end)

    monkeypatch.setitem(CHARTS, "chart", Before)
    Run.objects.create(source="chart")
    apply(RenameChartState("run", "busy", "working"), "charts")
    monkeypatch.setitem(CHARTS, "chart", After)
    timer_clock.advance("1m")
    assert Run.objects.get().active_states == {"end"}


@pytest.mark.parametrize("is_declined", [False, True])
def test_timers_check_finds_no_fault_at_any_point_of_a_workflow(is_declined, parent):
    Purchase.objects.create(is_declined=is_declined, shipping_ms=0)
    for _ in range(10):
        assert problems() == []
        fire()  # one timer, since what it stores is not due yet
    assert Purchase.objects.get().chart_status == "done"
    assert TimerJob.objects.pending().filter(scope=parent.timer_scope)


def test_timers_check_names_an_invoked_function_that_is_gone(monkeypatch):
    purchase = Purchase.objects.create()
    monkeypatch.delitem(_registry, charge.name)
    [(kind, _, name, count, example)] = problems()
    assert (kind, name, count) == ("no_function", charge.name, 1)
    assert example.startswith(f"{purchase.timer_scope}#")
