"""`RenameTimerEvent` and `RenameChartState`, and all the operations under Django's other tools."""

import pytest
from django.core.management import CommandError

from statichart_timers import InvalidTimer
from statichart_timers.models import TimerJob
from statichart_timers.operations import RenameChartState, RenameTimerEvent
from tests.apps.charts.models import CHARTS, Run

from .charts import After, Before
from .migrating import MIGRATES, arm, stored

pytestmark = MIGRATES

EVENT = "RenameTimerEvent('order', 'expire', 'lapse')"
STATE = "RenameChartState('ticket', 'open', 'waiting')"
HOST = "RenameTimerHost('store.Order', 'store.OrderLine')"


def test_an_event_is_renamed_with_a_send_id_that_equals_it_and_back(project):
    arm("store.order:1")
    arm("store.order:2", send_id="payment")
    arm("store.order:3", "remind")
    arm("store.orderline:1")
    before = stored("event", "send_id")
    project.add(EVENT)

    project.migrate()
    assert stored("event", "send_id") == [("lapse", "lapse"), ("lapse", "payment"), *before[2:]]

    project.migrate("store", "0001")
    assert stored("event", "send_id") == before


def test_a_finished_timer_is_renamed_so_that_once_still_holds(project):
    arm("store.order:1", once=True)
    TimerJob.objects.cancel("store.order:1", "expire")
    project.add(EVENT)
    project.migrate()
    assert arm("store.order:1", "lapse", once=True).conflict


def test_an_event_is_renamed_through_a_proxy_and_in_child_models(project):
    arm("store.order:1"), arm("store.rush:2")
    project.add(
        "CreateModel('Rush', [('order_ptr', models.OneToOneField('store.Order', models.CASCADE, "
        "parent_link=True, primary_key=True))], bases=('store.order',))",
        "CreateModel('View', [], {'proxy': True}, bases=('store.order',))",
        "RenameTimerEvent('View', 'expire', 'lapse')",
    )
    project.migrate()
    assert stored("event") == ["lapse", "lapse"]


def test_an_event_whose_send_id_is_taken_is_refused(project):
    arm("store.order:1"), arm("store.order:2"), arm("store.order:3", "lapse")
    taken = arm("store.order:2", "lapse")
    project.add(EVENT)
    with pytest.raises(CommandError, match="would collide") as refusal:
        project.migrate()
    assert str(refusal.value).splitlines()[1:-1] == [
        f"  timer {taken.pk}: 'store.order:2', send id 'lapse', scheduled"
    ]
    assert stored("event") == ["expire", "expire", "lapse", "lapse"]


def test_a_misspelt_model_is_an_error(project):
    project.add("RenameTimerEvent('ordr', 'expire', 'lapse')")
    with pytest.raises(LookupError, match="ordr"):
        project.migrate()


@pytest.mark.once
def test_names_that_cannot_be_stored_are_refused_when_the_migration_loads():
    with pytest.raises(InvalidTimer, match="new_name"):
        RenameTimerEvent("order", "expire", "")
    with pytest.raises(ValueError, match="one word, not 'on hold'"):
        RenameChartState("ticket", "open", "on hold")


def tickets(project, *states, database="default"):
    project.migrate(database=database)
    rows = project.model("Ticket").objects.using(database).order_by("pk")
    rows.bulk_create(rows.model(chart_states=each) for each in states)
    return rows.values_list("chart_states", flat=True)


def test_a_state_is_renamed_as_a_whole_word_and_back(project):
    before = ["open", "live open urgent", "reopen open_ended Open", ""] * 300
    states = tickets(project, *before)
    project.add(STATE)
    project.migrate()
    assert list(states.all()) == ["waiting", "live waiting urgent", *before[2:4]] * 300
    project.migrate("store", "0001")
    assert list(states.all()) == before


def test_a_machine_returns_to_a_renamed_state_that_its_history_remembers(project, monkeypatch):
    monkeypatch.setitem(CHARTS, "ticket", Before)
    run = Run.objects.create(source="ticket")
    run.send("take"), run.send("hold")
    project.migrate()
    rows = project.model("Ticket").objects.values("chart_states", "chart_data")
    rows.create(chart_states=run.chart_states, chart_data=run.chart_data)
    project.add(STATE, "RenameChartState('ticket', 'last', 'where')")

    project.migrate()

    Run.objects.update(**rows.get())
    monkeypatch.setitem(CHARTS, "ticket", After)
    run.refresh_from_db()
    run.send("release")
    assert run.active_states == {"live", "waiting"}


def test_a_row_in_both_states_is_named_and_no_row_is_changed(project):
    before = [*["open"] * 600, "open waiting"]
    states = tickets(project, *before)
    project.add(STATE, atomic=False)
    with pytest.raises(CommandError, match=r"'store\.ticket:601' holds the state 'waiting'"):
        project.migrate()
    assert list(states.all()) == before


def test_a_damaged_row_is_named(project):
    tickets(project, "open").update(chart_data="v9:")
    project.add(STATE)
    with pytest.raises(CommandError, match=r"chart_data of 'store\.ticket:1'"):
        project.migrate()


def test_a_model_without_a_chart_is_refused(project):
    project.add("RenameChartState('order', 'open', 'waiting')")
    with pytest.raises(CommandError, match=r"store\.Order is not a ChartModel"):
        project.migrate()


class OnlyOther:
    def allow_migrate(self, db, app_label, **hints):
        return db == "other" if app_label == "store" else None


def test_a_state_is_renamed_only_where_the_router_keeps_the_model(project, settings):
    settings.DATABASE_ROUTERS = [OnlyOther()]
    states = tickets(project, "open", database="other")
    project.add(STATE)
    project.migrate()
    assert list(states.all()) == ["open"]
    project.migrate(database="other")
    assert list(states.all()) == ["waiting"]


@pytest.mark.parametrize("backwards", [False, True])
def test_sqlmigrate_describes_each_operation_and_runs_none(project, backwards):
    arm("store.order:1"), arm("store.orderline:2")
    project.add(EVENT, STATE, HOST, f"SeparateDatabaseAndState([{HOST}])")
    output = project.manage("sqlmigrate", "store", "0002", backwards=backwards)
    assert "-- Rename the timer event expire on order to lapse" in output
    assert "-- Rename the chart state open on ticket to waiting" in output
    assert "-- Move the timers of store.Order to store.OrderLine" in output
    assert stored("scope", "event") == [
        ("store.order:1", "expire"),
        ("store.orderline:2", "expire"),
    ]


def test_a_squashed_migration_keeps_each_operation_under_its_public_name(project):
    states = tickets(project, "open")
    arm("store.order:1")
    project.add(EVENT, STATE)
    project.add(HOST, "RenameModel('OrderLine', 'Item')")
    project.manage("squashmigrations", "store", "0002", "0003", interactive=False)

    assert "squashed" in project.migrate()

    assert stored("scope", "event") == [("store.item:1", "lapse")]
    assert list(states.all()) == ["waiting"]
    [squashed] = project.folder.glob("store/migrations/*squashed*")
    assert squashed.read_text().count("statichart_timers.operations.Rename") == 3
