import os

import pytest

from statichart_timers.contrib.statemachine import ChartError


@pytest.mark.parametrize(
    ("attribute", "milliseconds"),
    [
        ('delay="5m"', 300_000),
        ('delay="24h"', 86_400_000),
        ('delay=" 7d "', 604_800_000),
        ('delay="1.1s"', 1100),
        ('delay="PT1H30M"', 5_400_000),
        ("delayexpr=\"'1m30s'\"", 90_000),
        ("delayexpr=\"'1m' + '30s'\"", 90_000),
    ],
)
def test_delays_are_read_as_people_write_them(attribute, milliseconds, start):
    row = start(f'<state id="a"><onentry><send event="t" {attribute}/></onentry></state>')
    assert row.timers.all().get().effect.delay_ms == milliseconds


def test_each_row_has_its_own_datamodel_and_session(start, scxml):
    chart = scxml(
        """<datamodel><data id="n" expr="[0]"/><data id="me" expr="_sessionid"/>
          <data id="first" expr="_event"/></datamodel>
        <state id="a"><transition event="add"><assign location="n" expr="n + [1]"/></transition>
        </state>"""
    )
    first = start(chart)
    first.send("add")
    second = start(chart)
    assert first.datamodel == {"n": [0, 1], "me": first.timer_scope, "first": None}
    assert second.datamodel == {"n": [0], "me": second.timer_scope, "first": None}


def test_the_datamodel_is_set_up_when_the_initial_state_is_a_nested_one(start, scxml):
    body = """<datamodel><data id="n" expr="1"/></datamodel>
        <state id="a"/><state id="b"><state id="c"/></state>"""
    assert start(scxml(body, 'initial="c"')).datamodel == {"n": 1}


def test_idlocation_gives_ids_that_a_replay_would_give_again(start, timer_clock):
    body = """<datamodel><data id="id"/></datamodel><state id="a">
        <onentry><send event="t" delay="1s" idlocation="id" namelist="id"/></onentry>
        <transition event="again" target="a"><cancel sendidexpr="id"/></transition>
        <transition event="t" cond="_event.sendid == _event.data.id" target="b"/>
        </state><final id="b"/>"""
    row = start(body)
    row.send("again")
    assert list(row.timers.all().order_by("ordinal").values_list("send_id", "state")) == [
        ("_id.1", "cancelled"),
        ("_id.2", "scheduled"),
    ]
    timer_clock.advance("1s")
    row.refresh_from_db()
    assert row.active_states == {"b"}


@pytest.mark.parametrize(("attribute", "send_id"), [('id="mine"', "mine"), ("", None)])
def test_a_fired_event_has_its_send_id_and_origin(attribute, send_id, start, timer_clock):
    row = start(
        f"""<datamodel><data id="got"/></datamodel><state id="a">
        <onentry><send event="t" delay="1s" {attribute}/></onentry>
        <transition event="t"><assign location="got"
          expr="[_event.name, _event.type, _event.sendid, _event.origin, _event.data]"/>
        </transition></state>"""
    )
    timer_clock.advance("1s")
    row.refresh_from_db()
    assert row.datamodel["got"] == ["t", "external", send_id, f"#_scxml_{row.timer_scope}", None]


def test_the_rows_methods_are_callbacks(start):
    row = start('<state id="a"><transition event="go" target="noted"/></state><state id="noted"/>')
    row.send("go", caller_context="by me")
    assert row.note == "noted by me"


@pytest.mark.parametrize(("trusted", "value"), [(True, "mine"), (False, None)])
def test_only_trusted_expressions_reach_the_row(trusted, value, start):
    body = '<datamodel><data id="x" expr="_row.note"/></datamodel><state id="a"/>'
    assert start(body, trusted=trusted, note="mine").datamodel == {"x": value}


def test_data_is_read_from_beside_the_chart_with_no_change_of_directory(
    start, tmp_path, monkeypatch
):
    (tmp_path / "limits.txt").write_text("[1, 2]")
    monkeypatch.delattr(os, "chdir")
    body = '<datamodel><data id="x" src="file:limits.txt"/></datamodel><state id="a"/>'
    datamodel = start(body, trusted=True).datamodel
    monkeypatch.undo()
    assert datamodel == {"x": [1, 2]}


DOCUMENT = """<?xml version="1.0" encoding="{}"?>
<!-- saved by an editor -->
<scxml xmlns="http://www.w3.org/2005/07/scxml" xmlns:ed="urn:editor" version="1.0">
  <ed:layout><ed:state/></ed:layout>
  <datamodel><data id="word" expr="'café'"/></datamodel>
  <state id="geöffnet">
    <onentry><ed:box x="1"/><send event="t"
      delay="5m"/></onentry>
  </state>
</scxml>
"""


@pytest.mark.parametrize(
    ("declared", "encoding", "newline"),
    [
        ("UTF-8", "utf-8", "\n"),
        ("UTF-8", "utf-8-sig", "\r\n"),
        ("UTF-16", "utf-16", "\r\n"),
        ("ISO-8859-1", "latin-1", "\r"),
        ("windows-1252", "cp1252", "\r\n"),
        ("GB18030", "gb18030", "\n"),
    ],
)
def test_a_file_loads_the_same_however_it_was_saved(declared, encoding, newline, start, tmp_path):
    path = tmp_path / "my chart.scxml"
    path.write_text(DOCUMENT.format(declared), encoding=encoding, newline=newline)
    row = start(path)
    assert (row.active_states, row.datamodel) == ({"geöffnet"}, {"word": "café"})
    assert row.timers.all().get().effect.delay_ms == 300_000


def test_a_file_in_another_encoding_than_it_declares_is_refused_with_the_place(start, tmp_path):
    path = tmp_path / "chart.scxml"
    path.write_text(DOCUMENT.format("UTF-8"), encoding="cp1252")
    with pytest.raises(ChartError, match=r"chart\.scxml.*line 5"):
        start(path)


def test_an_editors_attribute_does_not_replace_the_charts_own(start, scxml):
    body = '<state id="a" ed:id="7"/><state id="b"/>'
    assert start(scxml(body, 'xmlns:ed="urn:editor" ed:initial="b"')).active_states == {"a"}


def test_extra_spaces_in_an_attribute_change_nothing(start):
    row = start(
        """<state id=" a "><transition event=" go
             run " cond=" true " target=" b "/></state><state id="b"/>"""
    )
    assert [row.send(event) for event in ["other", "run"]] == [False, True]
    assert row.active_states == {"b"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "Document is empty"),
        ("<html/>", "no <scxml> element"),
        ('<!DOCTYPE scxml><scxml><state id="a"/></scxml>', "a DOCTYPE is not allowed"),
    ],
)
def test_a_file_that_is_no_chart_is_refused_with_the_cause(text, message, start, tmp_path):
    (path := tmp_path / "chart.scxml").write_text(text)
    with pytest.raises(ChartError, match=message):
        start(path)
