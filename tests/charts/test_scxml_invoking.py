"""Sections 6.2, 6.4 and 6.5 of the standard: `<invoke>`, and sends between machines."""

import pytest

from statichart_timers import Retry, timer_function
from statichart_timers.contrib.statemachine import ChartError, Child
from statichart_timers.contrib.statemachine.models import ChildChart
from statichart_timers.models import TimerJob
from tests.apps.charts.models import Run

SEEN = '<datamodel><data id="seen" expr="[]"/><data id="x" expr="1"/></datamodel>'
ENDS = '<final id="f"><donedata><content expr="42"/></donedata></final>'
ECHO = """<state id="c"><transition event="*">
    <send target="#_parent" event="echo"><content expr="_event.data"/></send>
    </transition></state>"""


def inline(body, attributes="", more=""):
    return f"<invoke {attributes}><content><scxml>{body}</scxml></content>{more}</invoke>"


def noting(inside, what="_event.name", events="*", data=SEEN):
    """A chart of one state, which notes `what` for each event."""
    note = f'<assign location="seen" expr="seen + [{what}]"/>'
    return f"""{data}<state id="s">{inside}<transition event="leave" target="t"/>
        <transition event="{events}">{note}</transition></state>
        <state id="t"><transition event="*">{note}</transition></state>"""


@pytest.fixture
def seen(timer_clock):
    def after_an_hour(row):
        timer_clock.advance("1h")
        row.refresh_from_db()
        return row.datamodel["seen"]

    return after_an_hour


@timer_function(retry=Retry(attempts=1))
def divide(row, event):
    return {"key": event.data["x"] / event.data["by"], "model": type(row).__name__}


def test_done_invoke_has_the_id_and_the_donedata_and_the_row_goes(start, seen):
    what = "(_event.name, _event.invokeid, _event.type, _event.data)"
    row = start(noting(inline(ENDS, 'id="job"'), what))
    assert seen(row) == [("done.invoke.job", "job", "external", 42)]
    assert not ChildChart.objects.exists()


def test_each_invocation_gets_an_id_of_its_own_that_starts_with_its_states(start, seen):
    row = start(noting(inline(ENDS, 'idlocation="x"') + inline("<final/>"), "_event.invokeid"))
    first, second = seen(row)
    assert row.datamodel["x"] == first != second
    assert first.startswith("s.")


@pytest.mark.parametrize("form", ['src="file:{}"', 'src=" {} "', "srcexpr=\"'file:' + '{}'\""])
def test_a_child_comes_from_a_file_beside_the_chart(form, start, scxml, seen):
    row = start(noting(f"<invoke {form.format(scxml(ENDS).name)}/>", "_event.data"))
    assert seen(row) == [42]


def test_content_is_worked_out_when_the_invocation_starts(start, seen):
    assign = f'<onentry><assign location="x"><scxml>{ENDS}</scxml></assign></onentry>'
    assert seen(start(noting(assign + '<invoke><content expr="x"/></invoke>', "_event.data"))) == [
        42
    ]


def test_values_are_copied_into_the_childs_declared_data_alone(start):
    body = """<datamodel><data id="x" expr="0"/><data id="y"/><data id="z" expr="3"/></datamodel>
        <state id="c"><onentry><assign location="y[0]" expr="9"/></onentry></state>"""
    params = '<param name="y" location="list"/><param name="other" expr="2"/>'
    data = '<datamodel><data id="x" expr="1"/><data id="list" expr="[0]"/></datamodel>'
    row = start(noting(inline(body, 'namelist="x"', params), data=data))
    assert ChildChart.objects.get().datamodel == {"x": 1, "y": [9], "z": 3}
    assert row.datamodel["list"] == [0]


@pytest.mark.parametrize(
    "attributes", ['namelist="nothing"', "typeexpr=\"'fax'\"", 'typeexpr="1/0"']
)
def test_a_bad_argument_is_an_error_and_starts_nothing(attributes, start, seen):
    assert seen(start(noting(inline(ENDS, attributes)))) == ["error.execution"]


def test_finalize_runs_before_transitions_are_chosen_and_only_for_its_own_child(start, seen):
    def adding(amount):
        return inline(ENDS, "", f'<finalize><assign location="x" expr="x + {amount}"/></finalize>')

    row = start(noting(adding("_event.data") + adding(100), "x"))
    row.send("other")
    assert seen(row) == [1, 43, 143]


def test_an_empty_finalize_copies_values_back(start, seen):
    body = """<state id="c"><onentry><send target="#_parent" event="e">
        <param name="x" expr="5"/></send></onentry></state>"""
    assert seen(start(noting(inline(body, 'namelist="x"', "<finalize/>"), "x"))) == [5]
    assert seen(start(noting(inline(body, 'namelist="x"'), "x"))) == [1]


def test_autoforward_passes_on_each_external_event_with_its_fields(start, timer_clock):
    own = '<onentry><raise event="inner"/><send event="outer" id="o" namelist="x"/></onentry>'
    what = "(_event.name, _event.sendid, _event.origin, _event.data)"
    row = start(noting(own + inline(noting("", what), 'autoforward="true"'), what, "outer plain"))
    row.send("plain")
    timer_clock.advance("1s")
    assert ChildChart.objects.get().datamodel["seen"] == row.datamodel["seen"]
    assert len(row.datamodel["seen"]) == 2


@pytest.mark.parametrize(
    ("delay", "cancel"), [("", False), ('delay="1m"', False), ('delay="1m"', True)]
)
def test_a_send_reaches_a_child_now_or_later_unless_it_is_cancelled(delay, cancel, start, seen):
    send = f'<send id="s" target="#_kid" event="hi" {delay}><content>7</content></send>'
    send += '<cancel sendid="s"/>' if cancel else ""
    go = f'<transition event="go">{send}</transition>'
    row = start(noting(inline(ECHO, 'id="kid"') + go, "_event.data"))
    row.send("go")
    assert seen(row) == ([] if cancel else [7])


def test_an_untrusted_chart_answers_a_relative_at_its_origin(start, seen):
    answer = '<send targetexpr="_event.origin" typeexpr="_event.origintype" event="{}"/>'
    body = f"""<state id="c"><onentry><send target="#_parent" event="one"/></onentry>
        <transition event="two">{answer.format("three")}</transition></state>"""
    row = start(
        noting(inline(body) + f'<transition event="one">{answer.format("two")}</transition>')
    )
    assert seen(row) == ["three"]


@pytest.mark.parametrize("delay", ["", 'delay="1m"'])
@pytest.mark.parametrize("trusted", [False, True])
def test_only_a_trusted_chart_reaches_a_machine_outside_its_family(trusted, delay, start, seen):
    other = start(noting(""))
    send = f'<onentry><send target="#_scxml_{other.timer_scope}" event="hi" {delay}/></onentry>'
    row = start(noting(send), trusted=trusted)
    assert (seen(other), seen(row)) == ((["hi"], []) if trusted else ([], ["error.communication"]))


@pytest.mark.parametrize("target", ["#_parent", "#_nobody", "#_scxml_x", "#_scxml_charts.run:0"])
def test_a_machine_that_is_not_there_is_an_error_communication(target, start, seen):
    send = f'<onentry><send id="s" target="{target}" event="hi"/></onentry>'
    row = start(noting(send, "(_event.name, _event.type, _event.sendid)"), trusted=True)
    assert seen(row) == [("error.communication", "platform", "s")]


def test_leaving_ends_children_and_grandchildren_and_nothing_more_is_heard(start, seen):
    talk = '<onexit><send target="#_parent" event="bye"/></onexit>'
    later = '<onentry><send event="tick" delay="1m"/><send target="#_parent" event="hi"/></onentry>'
    grandchild = inline(f'<state id="g">{later}{talk}</state>')
    row = start(noting(inline(f'<state id="c">{later}{talk}{grandchild}</state>')))
    assert ChildChart.objects.count() == 2
    row.send("leave")
    assert not ChildChart.objects.exists()
    assert not TimerJob.objects.pending().filter(event="tick")
    assert seen(row) == []


def test_deleting_a_row_deletes_its_inline_children(start):
    start(noting(inline(f'<state id="c">{inline(ECHO)}</state>'))).delete()
    assert not ChildChart.objects.exists()


def test_a_done_invoke_that_was_queued_does_not_reach_the_next_visit(start, timer_clock):
    body = '<final><onentry><send target="#_parent" event="last"/></onentry></final>'
    row = start(f"""{SEEN}<state id="s">{inline(body)}
        <transition event="last" cond="x == 1" target="t"/>
        <transition event="*"><assign location="seen" expr="seen + [_event.name]"/></transition>
        </state><state id="t"><transition target="s"><assign location="x" expr="2"/></transition>
        </state>""")
    timer_clock.advance("1s")
    row.refresh_from_db()
    assert [name.split(".")[0] for name in row.datamodel["seen"]] == ["last", "done"]


@pytest.mark.parametrize("way", ["../outside.scxml", "%2e%2e/outside.scxml", "link.scxml", "whole"])
def test_an_untrusted_chart_reaches_no_file_outside_its_folder(way, start, tmp_path, seen):
    (outside := tmp_path / "outside.scxml").write_text(f"<scxml>{ENDS}</scxml>")
    (folder := tmp_path / "charts").mkdir()
    (folder / "link.scxml").symlink_to(outside)
    src = outside.as_uri() if way == "whole" else way

    def chart(name, body):
        (folder / name).write_text(f"<scxml>{body}</scxml>")
        return folder / name

    written = chart("written.scxml", noting(f'<invoke src="{src}"/>', "_event.data"))
    worked_out = f"<invoke srcexpr=\"'{src}'\"/>"
    nested = f'<state id="s">{inline(f"<state>{worked_out}</state>")}</state>'
    for path in (written, chart("nested.scxml", nested)):
        with pytest.raises(ChartError, match="outside the chart's folder"):
            start(path)
    assert seen(start(chart("handled.scxml", noting(worked_out)))) == ["error.execution"]
    assert seen(start(written, trusted=True)) == [42]


def test_a_child_is_no_more_trusted_than_its_owner(start):
    body = noting(inline('<script>y = 1</script><state id="c"/>'))
    with pytest.raises(ChartError, match="chart_trusted"):
        start(body)
    start(body, trusted=True)
    assert ChildChart.objects.get().datamodel == {"y": 1}


def test_a_file_that_invokes_itself_is_refused(start):
    with pytest.raises(ChartError, match="more than 16 levels deep"):
        start('<state id="s"><invoke src="chart0.scxml"/></state>')


def test_an_inline_transition_to_no_state_fails_when_it_is_taken(start):
    start(noting(inline('<state id="c"><transition event="go" target="typo"/></state>')))
    with pytest.raises(ChartError, match="has no state 'typo'"):
        ChildChart.objects.get().send("go")


def test_children_need_the_app(start, settings):
    app = "statichart_timers.contrib.statemachine"
    settings.INSTALLED_APPS = [each for each in settings.INSTALLED_APPS if each != app]
    with pytest.raises(ChartError, match="in INSTALLED_APPS"):
        start(noting(inline(ENDS)))


@pytest.mark.parametrize(
    ("by", "what", "expected"),
    [(2, "_event.data.key", 0.5), (0, "_event.data.error.error_type", "ZeroDivisionError")],
)
def test_python_names_a_function_of_the_model(
    by, what, expected, start, seen, monkeypatch, timer_clock
):
    monkeypatch.setitem(Run.chart_invokes, "divide", divide)
    timer_clock.raise_errors = False
    invoke = (
        f'<invoke type="python" src="divide" namelist="x"><param name="by" expr="{by}"/></invoke>'
    )
    assert seen(start(noting(invoke, what))) == [expected]


def test_a_childs_function_gets_the_owners_row(start, monkeypatch, timer_clock):
    monkeypatch.setitem(Run.chart_invokes, "divide", divide)
    invoke = '<invoke type="python" src="divide" namelist="x"><param name="by" expr="1"/></invoke>'
    start(noting(inline(noting(invoke, "_event.data.model"))))
    timer_clock.advance("1s")
    assert ChildChart.objects.get().datamodel["seen"] == ["Run"]


def test_python_names_a_child_of_the_model(start, scxml, seen, monkeypatch):
    monkeypatch.setitem(Run.chart_invokes, "kid", Child(Run, fields={"source": str(scxml(ENDS))}))
    assert seen(start(noting('<invoke type="python" src="kid"/>', "_event.data"))) == [42]


def test_python_reaches_nothing_but_the_models_entries(start):
    with pytest.raises(ChartError, match="chart_invokes has no timer function"):
        start(f'<state id="s"><invoke type="python" src="{divide.name}"/></state>')
