"""Where python-statemachine and the SCXML standard differ, the standard wins."""

import os
from itertools import pairwise
from random import Random

import pytest
from statemachine import HistoryState, State, StateChart
from statemachine.state import InstanceState

from tests.apps.charts.models import Run

from .standard import EVENTS, Standard, random_chart, write

TRACE = '<datamodel><data id="trace" expr="[]"/></datamodel>'


def mark(word):
    return f"""<assign location="trace" expr="trace + ['{word}']"/>"""


@pytest.mark.parametrize("seed", range(int(os.environ.get("RANDOM_CHARTS", 25))))
def test_random_charts_run_as_the_standards_algorithm_says(seed, start, tmp_path):
    random = Random(seed)
    root = random_chart(random)
    row, standard = start(write(root, tmp_path / "chart.scxml")), Standard(root)
    for event in random.choices(EVENTS, k=10):
        assert (row.active_states, row.datamodel["trace"]) == (standard.states, standard.trace)
        row.send(event)
        standard.send(event)


def test_of_two_regions_the_first_in_the_document_wins(start):
    row = start(
        """<parallel id="p">
          <parallel id="first"><state id="x"><transition event="t" target="a"/></state></parallel>
          <state id="second"><transition event="t" target="b"/></state>
        </parallel><state id="a"/><state id="b"/>"""
    )
    row.send("t")
    assert row.active_states == {"a"}


def test_the_first_region_wins_though_it_was_entered_last(start):
    row = start(
        """<parallel id="p">
          <state id="first"><state id="x"><transition event="go" target="y"/></state>
            <state id="y"><transition event="t" target="a"/></state></state>
          <state id="second"><transition event="t" target="b"/></state>
        </parallel><state id="a"/><state id="b"/>"""
    )
    row.send("go")
    row.send("t")
    assert row.active_states == {"a"}


@pytest.mark.parametrize("tag", ["parallel", "final"])
def test_the_default_initial_state_is_the_first_child_of_any_kind(tag, start):
    row = start(f'<state id="s"><{tag} id="first"/><state id="second"/></state>')
    assert row.active_states == {"s", "first"}


def test_the_content_of_a_transition_to_a_history_state_runs_once(start):
    row = start(
        f"""{TRACE}<state id="out"><transition event="in" target="h">{mark("in")}</transition>
        </state><state id="s"><transition event="out" target="out"/><state id="a"/>
          <history id="h"><transition target="a">{mark("default")}</transition></history></state>"""
    )
    for event in ["in", "out", "in"]:
        row.send(event)
    assert row.datamodel["trace"] == ["in", "default", "in"]


def test_a_machine_that_ends_leaves_its_final_state(start):
    row = start(f'{TRACE}<final id="f"><onexit>{mark("left")}</onexit></final>')
    assert (row.active_states, row.datamodel["trace"]) == ({"f"}, ["left"])


def test_a_finished_parallel_state_at_the_top_still_takes_its_transitions(start):
    row = start(
        """<parallel id="p"><state id="r"><final id="f"/></state>
        <transition event="reopen" target="open"/></parallel><state id="open"/>"""
    )
    assert row.send("reopen")
    assert row.active_states == {"open"}


def test_an_error_in_one_data_item_or_in_initial_content_stops_nothing_else(start):
    row = start(
        """<datamodel><data id="bad" expr="1 / 0"/><data id="errors" expr="0"/></datamodel>
        <state id="s"><initial><transition target="a"><log expr="1 / 0"/></transition></initial>
          <transition event="error"><assign location="errors" expr="errors + 1"/></transition>
          <state id="a"/></state>"""
    )
    assert (row.active_states, row.datamodel) == ({"s", "a"}, {"bad": None, "errors": 2})


def test_an_error_in_the_content_of_a_handler_of_errors_ends_only_that_block(start):
    row = start(
        """<state id="a"><onentry><log expr="1 / 0"/></onentry>
        <transition event="error" target="b"><log expr="1 / 0"/></transition></state>
        <state id="b"><transition event="error" target="c"/></state><state id="c"/>"""
    )
    assert row.active_states == {"c"}


def test_a_transition_to_a_history_state_leaves_the_other_regions_alone(start):
    row = start(
        """<state id="s"><history id="h" type="deep"><transition target="y"/></history>
        <parallel id="p">
          <state id="one"><state id="x"><transition event="go" target="h"/></state><state id="y"/>
          </state><state id="two" initial="w"><state id="v"/>
            <state id="w"><transition event="move" target="v"/></state></state>
        </parallel></state>"""
    )
    row.send("move")
    row.send("go")
    assert row.active_states == {"s", "p", "one", "y", "two", "v"}


def test_a_state_without_an_id_keeps_the_one_of_its_place_through_an_edit(start):
    row = start('<parallel><state><state/></state><state id="r"><final/></state></parallel>')
    ids = {"_parallel1", "_parallel1._state1", "_parallel1._state1._state1", "r", "r._final1"}
    path = row.get_chart()
    path.write_text(path.read_text().replace("<parallel>", '<state id="new"/><parallel>'))
    row.send("any")
    assert row.active_states == ids


class Regions(StateChart):
    class both(State.Parallel):
        class first(State.Compound):
            x = State(initial=True)
            y = State()
            past = HistoryState()
            go = x.to(y)
            poke = y.to.itself(internal=True)

        class second(State.Compound):
            z = State(initial=True)
            w = State()
            go = z.to(w)

    a, b = State(), State()
    again = both.first.y.to(both.first.x)
    leave = both.first.x.to(a) | both.second.w.to(b)
    back = a.to(both.first.past, on="note") | b.to(both)

    def on_enter_state(self, target):
        self.model.note += f"{target.id} "

    def note(self):
        self.model.note += "back "


@pytest.mark.parametrize(
    ("events", "entered"),
    [
        ("", "both first x second z"),  # the library enters both regions before their children
        ("go again leave", "a"),  # there the region that has not moved for longest wins
        ("go again leave back", "back both first x second z"),  # there `note` runs twice
        ("go poke", "y"),  # there every ancestor is entered again, and `z` beside `w`
    ],
)
def test_a_class_follows_the_standard_too(events, entered, start):
    row = start(Regions)
    for event in events.split():
        row.note = ""
        row.send(event)
    assert row.note.split() == entered.split()


@pytest.mark.parametrize(
    ("child", "expression"),
    [
        ('<param name="p" location="n"/>', "_event.data.p"),
        ('<content expr="n"/>', "_event.data"),
        ('<content>{"p": 7, "ok": true}</content>', "_event.data['p']"),
    ],
)
def test_a_send_carries_its_data_in_each_form(child, expression, start, timer_clock):
    start(
        f"""<datamodel><data id="n" expr="7"/></datamodel><state id="a">
        <onentry><send event="t" delay="1s">{child}</send></onentry>
        <transition event="t" cond="{expression} == 7" target="b"/></state><state id="b"/>"""
    )
    timer_clock.advance("1s")
    assert Run.objects.get().active_states == {"b"}


class Plain(StateChart):
    a = State(initial=True, final=True)


TAKEN_NAMES = sorted(
    {*dir(Plain()), *dir(Plain.a), *dir(InstanceState), *vars(Plain().a)}
    | {"prepare_event", "listeners", "state", "attr_name", "on_enter_state", "type", "_datamodel"}
    | {"a.b", "a-b", "é", "class", "None"}
)


@pytest.mark.parametrize("frame", ["{}", '<state id="outer">{}</state>'])
def test_any_valid_id_names_a_state_at_any_depth(frame, start):
    """One chart holds them all, each leading to the next."""
    chain = "".join(
        f'<state id="{each}"><transition cond="In(\'{each}\') and _name" target="{following}">'
        '<assign location="n" expr="n + 1"/></transition></state>'
        for each, following in pairwise([*TAKEN_NAMES, "end"])
    )
    data = '<datamodel><data id="n" expr="0"/></datamodel>'
    row = start(f'{data}{frame.format(chain)}<state id="end"><transition event="t"/></state>')
    assert row.send("t")
    assert (row.active_states, row.datamodel) == ({"end"}, {"n": len(TAKEN_NAMES)})


@pytest.mark.parametrize(
    "name", ["initial", "final", "name", "value", "parent", "states", "model", "send", "id"]
)
def test_a_name_that_the_library_uses_runs_as_a_state_and_as_an_event(name, start, timer_clock):
    row = start(
        f"""<state id="outer"><state id="{name}">
          <onentry><send event="{name}" delay="1s"/></onentry>
          <transition event="{name}" cond="In('{name}')" target="b"/></state>
        <state id="b"><transition event="{name}" target="{name}"/></state></state>"""
    )
    timer_clock.advance("1s")
    assert Run.objects.get().active_states == {"outer", "b"}
    assert row.send(name)
    assert row.active_states == {"outer", name}


def test_any_valid_name_names_an_event(start):
    events = [each for each in TAKEN_NAMES if each != "a.b"] + ["go", "on_go", "after_transition"]
    row = start(
        f"""<datamodel><data id="n" expr="0"/></datamodel><state id="s">
        <transition event="{" ".join(events)}"><assign location="n" expr="n + 1"/></transition>
        <transition event="all"><foreach array="_event.data" item="each">
          <send eventexpr="each"/></foreach></transition></state>"""
    )
    row.send("all", events)
    assert row.datamodel["n"] == len(events)


def test_a_callback_reads_states_and_sends_events_as_attributes_of_the_machine(start, monkeypatch):
    def on_enter_noted(row, machine):
        row.note = f"{machine.outer.noted.is_active} {machine.b.is_active}"
        machine.go()

    monkeypatch.setattr(Run, "on_enter_noted", on_enter_noted)
    row = start(
        """<state id="outer"><state id="noted"><transition event="go" target="b"/></state></state>
        <state id="b"/>"""
    )
    assert (row.note, row.active_states) == ("True False", {"b"})


def test_late_binding_sets_an_item_when_its_state_is_first_entered(start, scxml):
    row = start(
        scxml(
            """<datamodel><data id="visits" expr="0"/></datamodel>
            <state id="a"><onentry><assign location="visits" expr="visits + 1"/></onentry>
              <transition event="go" target="b"/></state>
            <state id="b"><datamodel><data id="late" expr="visits + 10"/></datamodel>
              <transition event="go" target="a"/></state>""",
            'binding="late"',
        )
    )
    assert row.datamodel == {"visits": 1, "late": None}
    for _ in range(3):
        row.send("go")
    assert row.datamodel == {"visits": 2, "late": 11}
