"""Large charts are quick, and what is past a limit is refused at once."""

import sys
import time
from contextlib import contextmanager

import pytest
from statemachine import State, StateChart

from statichart_timers import InvalidTimer
from statichart_timers.contrib.statemachine import ChartError

pytestmark = pytest.mark.once


@contextmanager
def within(seconds):
    began = time.process_time()
    yield
    assert time.process_time() - began < seconds


def calls_in(action):
    """How many functions it calls, which no other process's load can change."""
    calls = []
    sys.setprofile(lambda frame, event, arg: calls.append(event))
    try:
        assert action()
    finally:
        sys.setprofile(None)
    return len(calls)


def ring_as_a_file(size):
    state = '<state id="s{}"><transition event="next" target="s{}"/></state>'
    return "".join(state.format(n, (n + 1) % size) for n in range(size))


def ring_as_a_class(size):
    states = {f"s{n}": State(initial=n == 0) for n in range(size)}
    for n in range(size):
        states[f"s{n}"].to(states[f"s{(n + 1) % size}"], event="next")
    attributes = states | {"on_enter_state": lambda self: self.s1.is_active}
    return type(StateChart)(f"Ring{size}", (StateChart,), attributes)


@pytest.mark.parametrize("ring", [ring_as_a_file, ring_as_a_class])
def test_states_that_are_not_active_cost_a_step_nothing(ring, start):
    small, large = start(ring(5)), start(ring(300))
    small.send("next"), large.send("next")
    assert calls_in(lambda: large.send("next")) < calls_in(lambda: small.send("next")) + 100


def regions(count):
    region = """<state id="r{0}"><state id="a{0}"><transition event="go" target="b{0}"/></state>
        <state id="b{0}"><transition event="go" target="a{0}"/></state></state>"""
    return f'<parallel id="p">{"".join(map(region.format, range(count)))}</parallel>'


def test_an_event_in_each_of_many_regions_takes_linear_time(start):
    small, large = start(regions(50)), start(regions(200))
    assert calls_in(lambda: large.send("go")) < 4.5 * calls_in(lambda: small.send("go"))
    with within(0.2):
        large.send("go")
    assert {f"a{n}" for n in range(200)} < large.active_states


def nested(levels):
    ifs = '<if cond="true">' * levels + '<raise event="in"/>' + "</if>" * levels
    return f"""<state id="a"><onentry>{ifs}</onentry><transition event="in" target="b"/></state>
        <state id="b"/>"""


def with_cond(terms):
    cond = " and ".join(["1"] * terms)
    return f'<state id="a"><transition cond="{cond}" target="b"/></state><state id="b"/>'


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (nested(250), "nested more than 100 levels deep"),
        (nested(5000), "nested more than 100 levels deep"),
        (with_cond(100_000), "longer than 100,000 characters"),
        (with_cond(5000), "more than 300 levels"),
        (with_cond(5000).replace(" and ", "+"), "more than 300 levels"),
        ("<state/>" * 100_001, "more than 100,000 elements"),
        (f'<state id="a"/><!--{"x" * 5 * 2**20}-->', "larger than 5 MiB"),
        (f'<datamodel><data id="x">{"[" * 50_000}</data></datamodel><state/>', "nested too deeply"),
    ],
    ids=range(8),
)
def test_a_file_past_a_limit_is_refused_at_once(body, message, start):
    with within(1), pytest.raises(ChartError, match=message):
        start(body)


@pytest.mark.parametrize("body", [nested(96), with_cond(290)], ids=["nested", "terms"])
def test_a_file_within_the_limits_runs(body, start):
    assert start(body).active_states == {"b"}


def test_states_may_be_nested_up_to_the_limit(start):
    row = start("<state>" * 98 + '<transition event="go"/>' + "</state>" * 98)
    assert row.send("go")
    assert len(row.active_states) == 98


def deep_list():
    data = []
    for _ in range(100_000):
        data = [data]
    return data


@pytest.mark.parametrize(
    ("make", "message"),
    [(deep_list, "more than 64 levels deep"), (lambda: [0] * 10_000_000, "more than 1 MiB")],
)
def test_posted_data_past_a_limit_is_refused_at_once(make, message, start):
    row, data = start('<state id="a"><transition event="go"/></state>'), make()
    with within(0.2), pytest.raises(InvalidTimer, match=message):
        row.chart_post("go", data=data)
