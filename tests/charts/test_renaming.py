"""A rename, or an upgrade, leaves nothing of a machine behind."""

from importlib import import_module
from types import SimpleNamespace

import pytest
from django.apps import apps
from django.db import connection
from statemachine.contrib.timeout import timeout

from statichart_timers.contrib.statemachine.models import ChildChart
from statichart_timers.models import TimerJob
from statichart_timers.operations import RenameChartState, RenameTimerEvent, RenameTimerHost
from tests.apps.charts.models import Run, TrustedRun
from tests.projects.test_changing_workflows import apply
from tests.support.waits import waits_of

from .test_encryption import OLD
from .test_invoking import waiting_for

ASKED = """<datamodel><data id="askers" expr="[]"/></datamodel><state id="s">
    <transition event="ask"><assign location="askers" expr="askers + [_event.origin]"/></transition>
    <transition event="tell"><send event="ask" targetexpr="_event.data"/></transition>
    <transition event="later"><send event="ask" targetexpr="_event.data" delay="1h"/></transition>
    </state>"""


@pytest.mark.parametrize("key", [(), (OLD,)], ids=["in the clear", "encrypted"])
def test_an_address_follows_its_renamed_model(key, keys, start, timer_clock):
    keys(*key)
    asked, asker = start(ASKED, trusted=True), start(ASKED, trusted=True)
    address = f"#_scxml_{asked.timer_scope}"
    asker.send("tell", address)
    timer_clock.advance("1s")  # one is in a variable,
    asker.send("tell", address)  # one is on its way,
    asker.send("later", address)  # and one has yet to leave
    for columns in TrustedRun.objects.values():  # as if the table had been renamed
        Run.objects.bulk_create([Run(pk=columns["id"])])
        Run.objects.filter(pk=columns["id"]).update(**columns)
    TrustedRun.objects.all()._raw_delete("default")
    apply(RenameTimerHost("charts.TrustedRun", "charts.Run"), "charts")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Run, "chart_trusted", True)
        timer_clock.advance("2h")
    askers = Run.objects.get(pk=asked.pk).datamodel["askers"]
    assert askers == [f"#_scxml_charts.run:{asker.pk}"] * 3


def test_a_renamed_timeout_keeps_its_old_name_nowhere(start):
    row = start(waiting_for(timeout(60, on="late")))
    apply(RenameTimerEvent("run", "late", "overdue"), "charts")
    row.refresh_from_db()
    [wait] = waits_of(row)
    assert TimerJob.objects.get(scope=wait.scope, send_id=wait.send_id).event == "overdue"
    assert "late" not in row.chart_data


def test_a_state_is_renamed_in_an_encrypted_machine(keys, start):
    keys(OLD)
    row = start(ASKED.replace("<transition", '<history id="h"/><state id="in"/><transition', 1))
    apply(RenameChartState("run", "in", "inside"), "charts")
    row.refresh_from_db()
    assert (row.active_states, row.datamodel) == ({"s", "inside"}, {"askers": []})


def test_a_stored_inline_child_goes_on_in_python_whatever_it_said(start):
    child = """<scxml datamodel="python"><datamodel><data id="n" expr="-7"/></datamodel>
        <state><transition event="go"><assign location="n" expr="n % 3"/></transition></state>
        </scxml>"""
    start(f'<state id="s"><invoke><content>{child}</content></invoke></state>')
    ChildChart.objects.update(chart_source=child.replace("python", "ecmascript"))
    migration = "statichart_timers.contrib.statemachine.migrations.0002_calls_and_datamodels"
    import_module(migration).say_python(apps, SimpleNamespace(connection=connection))
    (row := ChildChart.objects.get()).send("go")
    assert row.datamodel == {"n": 2}


def test_late_binding_goes_on_from_format_version_2(start, scxml):
    body = """<state id="a"><transition event="go" target="b"/></state>
        <state id="b"><datamodel><data id="late" expr="7"/></datamodel></state>"""
    row = start(scxml(body, 'binding="late"'))
    Run.objects.update(
        chart_data='v2:[["dict","progress",["dict","sends",0,"ids",0,"had_event",false],'
        '"history",["dict"],"variables",["dict","model",["dict","late",null],'
        '"machine",["dict","_unbound",["list","late"]],"row",["dict"]],"deleted",["dict"]]]'
    )
    row.send("other")
    assert row.datamodel == {"late": None}
    row.send("go")
    assert row.datamodel == {"late": 7}
