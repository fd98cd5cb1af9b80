"""What callbacks and sessions can ask of a machine, as python-statemachine documents it."""

from types import SimpleNamespace

import pytest
from statemachine import HistoryState, State, StateChart

from statichart_timers.contrib.statemachine import ChartError, ChartSession
from tests.support.timers import in_thread


class Door(StateChart):
    class shut(State.Compound):
        unlocked = State(initial=True, value=0)
        locked = State(value=1)
        as_before = HistoryState()
        lock = unlocked.to(locked, cond="has_badge")

    open = State()
    push = shut.to(open)
    close = open.to(shut.as_before)

    def has_badge(self, badge=False):
        return badge


def facts(machine):
    return (
        [state.id for state in machine.configuration],
        list(machine.configuration_values),
        [machine.shut.is_active, machine.shut.locked.is_active, machine.locked.is_active],
        [str(each) for each in machine.allowed_events],
        [[str(each) for each in machine.enabled_events(badge=b)] for b in (False, True)],
        {key: [each.id for each in states] for key, states in machine.history_values.items()},
        (machine.name, machine.is_terminated, isinstance(machine, Door)),
    )


@pytest.fixture
def session(db, settings, timer_clock):
    backend = {"BACKEND": "statichart_timers.deliveries.SessionDelivery"}
    settings.STATICHART_TIMERS = {"DELIVERIES": {"sessions": backend}}
    opened = []

    def start(chart, **options):
        opened.append(ChartSession(chart, f"session:{len(opened)}", **options))
        return opened[-1]

    yield start
    for each in opened:
        each.close()


def test_a_callback_finds_the_machine_as_it_is_in_memory(start):
    class Watched(Door):
        def after_transition(self):
            self.model.seen = facts(self)

    memory, row = Watched(), start(Watched)
    for event in "push", "close", "lock", "push", "close":
        memory.send(event, badge=True)
        row.send(event, badge=True)
        assert row.datamodel["seen"] == memory.model.seen


def test_a_sessions_model_shows_the_state_and_can_say_where_to_go_on(session):
    model = SimpleNamespace(where=None)
    session(Door, model=model, state_field="where").send("push")
    assert model.where == "open"
    assert session(Door, model=model, state_field="where").active_states == {"open"}
    assert session(Door, start_value=1).active_states == {"shut", "locked"}


def test_a_session_takes_listeners_at_the_start_and_later(session):
    seen = []

    def listener(name):
        return SimpleNamespace(on_exit_open=lambda source: seen.append((name, source.id)))

    door = session(Door, listeners=[listener("first")])
    door.send("push")
    door.machine.add_listener(listener("later"))
    door.send("close")
    assert seen == [("first", "open"), ("later", "open")]


def test_an_ecmascript_session_keeps_any_value_and_its_limits_in_every_thread(session, scxml):
    body = """<script>var next = (() => { let n = 0; return () => ++n })(), got</script>
        <state id="a"><transition event="count"><script>got = next()</script></transition>
        <transition event="fall"><script>(function f() { f() })()</script></transition></state>"""
    counter = session(scxml(body, 'datamodel="ecmascript"'))
    run = counter._run.send  # `send` would need the test's transaction in the other thread
    counter.send("count")
    in_thread(run, "count", (), {}, None).result(30)
    assert counter.machine.model.got == 2
    with pytest.raises(ChartError, match="endless recursion"):
        in_thread(run, "fall", (), {}, None).result(30)
