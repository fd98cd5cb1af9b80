"""A chart runs the same when it is stored as it does in python-statemachine's memory."""

import os
from contextlib import suppress
from random import Random

import pytest
from statemachine import Event, HistoryState, State, StateChart, StateMachine

from .in_memory import InMemory, load_in_standard_order
from .random_charts import EVENTS, RandomChart
from .random_classes import RandomClass, Refused


@pytest.fixture
def compare(start, scxml, timer_clock, monkeypatch):
    """Run both through `script`, whose steps are events or seconds. Return the row."""

    def run(chart, script, *, trusted=False, ignore=()):
        if isinstance(chart, str):
            chart = scxml(chart)
        row = start(chart, trusted=trusted)
        memory = InMemory(
            chart if isinstance(chart, type) else load_in_standard_order(chart, trusted),
            monkeypatch,
        )
        for step in [0, *script]:
            if isinstance(step, int):
                memory.advance(step)
                timer_clock.advance(f"{step}s")
            else:
                event, kwargs = (step, {}) if isinstance(step, str) else step
                for machine in memory, row:
                    with suppress(Refused):
                        machine.send(event, **kwargs)
            row = type(row).objects.get(pk=row.pk)
            skipped = dict.fromkeys(["state", *ignore])
            assert row.chart_states.split() == memory.states, step
            assert row.datamodel | skipped == memory.variables | skipped, step
            assert (row.timer_status() == "done") == memory.machine.is_terminated, step
        return row

    return run


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(int(os.environ.get("RANDOM_CHARTS", 25))))
def test_random_charts(seed, compare):
    random = Random(seed)
    script = [random.choice([*EVENTS[:3], ("a", {"n": 1}), 2, 5]) for _ in range(14)]
    compare(RandomChart(random).body, script, ignore=["handle"])


@pytest.mark.once
@pytest.mark.parametrize("shape", RandomClass.SHAPES)
@pytest.mark.parametrize("seed", range(int(os.environ.get("RANDOM_CHARTS", 15))))
def test_random_classes_call_the_same_callbacks_with_the_same_arguments(seed, shape, compare):
    random = Random(f"{shape} {seed}")
    made = RandomClass(random, shape)
    steps = [*EVENTS[:3], ("a", {"n": 1}), ("b", {"is_bad": True}), 2, 5]
    compare(made.chart, [*random.choices(steps, k=14), "quit", "a"])
    assert made.stored_trace == made.memory_trace
    assert made.stored_trace


def test_a_datamodel_is_set_up_once(compare):
    row = compare(
        """<datamodel><data id="visits" expr="0"/></datamodel>
        <state id="a"><onentry><assign location="visits" expr="visits + 1"/></onentry>
          <transition event="go" target="b"/></state>
        <state id="b"><datamodel><data id="early" expr="visits + 10"/></datamodel>
          <transition event="go" target="a"/></state>""",
        ["go", "go", "go", "go"],
    )
    assert row.datamodel == {"visits": 3, "early": 10}


def test_params_are_those_of_the_moment_of_sending(compare):
    row = compare(
        """<datamodel><data id="n" expr="1"/><data id="got"/><data id="id"/></datamodel>
        <state id="a">
          <onentry><send event="t" delay="2s" id="mine" namelist="n">
            <param name="pair" expr="(n, {'k': [n]})"/></send>
            <assign location="n" expr="2"/></onentry>
          <transition event="t"><assign location="got" expr="_event.data"/>
            <assign location="id" expr="_event.sendid"/></transition>
          <transition event="check" cond="got.n == 1" target="b"/></state><final id="b"/>""",
        [1, "check", 1, "check"],
    )
    assert (row.active_states, row.datamodel["id"]) == ({"b"}, "mine")
    assert row.datamodel["got"].pair == (1, {"k": [1]})


def test_two_variables_go_on_sharing_one_list(compare):
    row = compare(
        """<datamodel><data id="a" expr="[]"/><data id="b" expr="{'x': (a,)}"/></datamodel>
        <state id="s"><transition event="add"><script>a.append(len(a))</script></transition></state>
        """,
        ["add", "add"],
        trusted=True,
    )
    assert row.datamodel["b"] == {"x": ([0, 1],)}


def test_event_stays_bound_for_an_eventless_transition_of_a_later_step(compare):
    row = compare(
        """<datamodel><data id="seen" expr="[]"/></datamodel>
        <state id="a"><onentry><assign location="seen" expr="seen + [_event == None]"/></onentry>
          <transition event="go" target="b"/></state>
        <state id="b"><transition target="a"/></state>""",
        ["go", "go"],
    )
    assert row.datamodel["seen"] == [True, False, False]


def test_foreach_if_and_errors_in_content(compare):
    row = compare(
        """<datamodel><data id="sum" expr="0"/><data id="errors" expr="0"/></datamodel>
        <state id="a">
          <transition event="go"><foreach array="[1, 2, 3]" item="n" index="i">
            <if cond="n == 2"><send event="add" delay="1s" namelist="n"/>
            <elseif cond="nothing"/><else/><send event="add" delay="2s" namelist="n"/></if>
          </foreach><send event="add" delayexpr="nothing"/></transition>
          <transition event="add"><assign location="sum" expr="sum * 10 + _event.data.n"/>
          </transition>
          <transition event="error.execution"><assign location="errors" expr="errors + 1"/>
          </transition>
        </state>""",
        ["go", 1, 1],
    )
    assert (row.datamodel["sum"], row.datamodel["errors"]) == (213, 3)


def test_a_parallel_root_is_done_once_all_its_regions_are(compare):
    region = """<state id="{0}"><state id="{0}1"><transition event="{0}" target="{0}2"/></state>
        <final id="{0}2"/></state>"""
    row = compare(f'<parallel id="p">{region.format("a")}{region.format("b")}</parallel>', "aba")
    assert row.timer_status() == "done"


class Counter:
    def setup(self, machine):
        self.machine, self.entries = machine, 0

    def on_enter_state(self):
        self.entries += 1
        self.machine.model.entries = self.entries


class Player(StateChart):
    listeners = [Counter]

    class on(State.Compound):
        intro = State(initial=True, value=1)
        song = State(value=2)
        resume_at = HistoryState(type="deep")
        skip = intro.to(song)

    off = State()
    worn_out = State(final=True)

    stop = on.to(off)
    play = off.to(on.resume_at)
    doze = Event(on.to(off), delay=5000)
    off.to(worn_out, cond="is_worn")

    def __init__(self):
        self._plays = 0
        self.is_new = True
        super().__init__()

    def is_worn(self):
        return self._plays == 3

    def on_enter_on(self):
        self._plays += 1
        self.doze(send_id="doze", reason=("bored", self._plays))

    def on_exit_on(self):
        self.cancel_event("doze")
        self.model.was_new = hasattr(self, "is_new")
        vars(self).pop("is_new", None)

    def on_doze(self, reason, event):
        self.model.reason = reason, event.name


def test_a_class_keeps_its_history_and_the_attributes_of_machine_model_and_listeners(compare):
    row = compare(Player, ["skip", 3, "stop", 10, "play", 4, 1, "play", "typo", 5, "play"])
    assert row.active_states == {"worn_out"}
    assert row.datamodel == {"entries": 11, "was_new": False, "reason": (("bored", 3), "Doze")}


def test_a_legacy_machine_with_an_event_that_follows_a_transition(compare):
    class Light(StateMachine):
        red = State(initial=True)
        green = State()
        go = red.to(green, after="halt")
        halt = Event(green.to(red), delay=2000)

    assert compare(Light, ["go", 1, 1, "go", 1]).active_states == {"green"}


def test_an_event_that_the_constructor_sends_is_sent_once(compare):
    class Eager(StateChart):
        counting = State(initial=True)
        count = counting.to.itself()

        def __init__(self, **options):
            super().__init__(**options)
            self.model.total = 0
            self.send("count")

        def on_count(self):
            self.model.total += 1

    assert compare(Eager, ["count", "count"]).datamodel == {"total": 3}
