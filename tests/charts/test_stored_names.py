"""What `timers_check` and the rename operations ask of a chart and of a stored row."""

import pytest

from statichart_timers.contrib.statemachine import _stored_names as names
from statichart_timers.contrib.statemachine._renaming import rename_state
from tests.apps.charts.models import Checkout, Run

pytestmark = pytest.mark.once

BODY = """<datamodel><data id="word" expr="'b'"/></datamodel>
    <state id="in"><history id="h"/><transition event="leave sla.*" target="out"/>
      <state id="b"/><state id="bb"><transition event="error" target="b"/></state></state>
    <state id="out"><transition event="back" target="h"/></state>"""


def test_an_event_is_taken_by_its_name_a_prefix_or_a_wildcard(start):
    chart = names.chart_of(start(BODY))
    events = ["leave", "leave.now", "sla", "sla.missed", "error.x", "leaves", "Leave", "b"]
    assert [names.takes_event(chart, event) for event in events] == [True] * 5 + [False] * 3
    wild = start('<state id="a"><transition event="*"/></state>')
    assert names.takes_event(names.chart_of(wild), "anything")


def test_a_model_has_one_chart_or_one_for_each_row(start):
    assert (names.has_chart_per_row(Checkout), names.has_chart_per_row(Run)) == (False, True)
    assert names.state_ids(names.chart_of(Checkout)) == {"paying", "browsing", "paid", "expired"}
    assert names.state_ids(names.chart_of(start(BODY))) == {"in", "h", "b", "bb", "out"}


@pytest.mark.parametrize("old", ["b", "h", "out"])
def test_a_renamed_row_runs_on_the_renamed_chart_and_can_be_renamed_back(old, start, scxml):
    row = start(BODY)
    row.send("leave")
    before = row.chart_states, row.chart_data
    assert names.stored_state_ids("row", *before) == {"out", "b"}
    after = rename_state("row", *before, old, "new")
    assert rename_state("row", *after, "new", old) == before
    chart = scxml(BODY.replace(f'"{old}"', '"new"'))
    Run.objects.update(source=str(chart), chart_states=after[0], chart_data=after[1])
    row.send("back")
    assert row.active_states == {"in", "new" if old == "b" else "b"}
    assert row.datamodel == {"word": "b"}


def test_a_rename_that_would_merge_two_states_or_split_one_is_refused():
    assert rename_state("row", "", "", "a", "b") == ("", "")
    with pytest.raises(ValueError, match="'row' holds the state 'b' as well as 'a'"):
        rename_state("row", "a b", "", "a", "b")
    with pytest.raises(ValueError, match="no spaces"):
        rename_state("row", "a", "", "a", "b c")
