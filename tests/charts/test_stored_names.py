"""What `timers_check` and the rename operations ask of a chart and of a stored row."""

import pytest

from statichart_timers.contrib.statemachine._readers import read_chart
from statichart_timers.contrib.statemachine._storage.chart_data import read_data
from statichart_timers.contrib.statemachine._storage.renaming import rename_state
from tests.apps.charts.models import Checkout, Run

pytestmark = pytest.mark.once

BODY = """<datamodel><data id="word" expr="'b'"/></datamodel>
    <state id="in"><history id="h"/><transition event="leave sla.*" target="out"/>
      <state id="b"/><state id="bb"><transition event="error" target="b"/></state></state>
    <state id="out"><transition event="back" target="h"/></state>"""


def chart_of(row):
    return read_chart(row.get_chart(), trusted=False)


def test_an_event_is_taken_by_its_name_a_prefix_or_a_wildcard(start):
    chart = chart_of(start(BODY))
    events = ["leave", "leave.now", "sla", "sla.missed", "error.x", "leaves", "Leave", "b"]
    assert [chart.takes_event(event) for event in events] == [True] * 5 + [False] * 3
    wild = start('<state id="a"><transition event="*"/></state>')
    assert chart_of(wild).takes_event("anything")


def test_a_model_has_one_chart_or_one_for_each_row(start):
    assert (Checkout._has_chart_per_row(), Run._has_chart_per_row()) == (False, True)
    assert set(chart_of(Checkout()).states) == {"paying", "browsing", "paid", "expired"}
    assert set(chart_of(start(BODY)).states) == {"in", "h", "b", "bb", "out"}


@pytest.mark.parametrize("old", ["b", "h", "out"])
def test_a_renamed_row_runs_on_the_renamed_chart_and_can_be_renamed_back(old, start, scxml):
    row = start(BODY)
    row.send("leave")
    before = row.chart_states, row.chart_data
    assert (before[0], read_data("row", before[1]).machine.history) == ("out", {"h": ["b"]})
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
