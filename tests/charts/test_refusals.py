"""What cannot be stored is refused by name."""

import subprocess
import sys
from datetime import timedelta

import pytest
from django.test.utils import isolate_apps
from statemachine import Event, State, StateChart
from statemachine.io import load

from statichart_timers.contrib.statemachine import ChartError, ChartModel
from tests.apps.charts.charts import CheckoutChart
from tests.apps.charts.models import Run


def later(content):
    """Content that the first step does not reach."""
    return f'<state id="a"><transition event="go">{content}</transition></state>'


def check(chart, **attributes):
    with isolate_apps("tests.apps.charts"):
        namespace = {"__module__": Run.__module__, "chart": chart, **attributes}
        return type("Checked", (ChartModel,), namespace).check()


def assert_refused_at_load(chart, message, start):
    [error] = check(chart)
    assert error.id == "statichart_timers.E101"
    assert message in error.msg
    with pytest.raises(ChartError) as raised:
        start(chart)
    assert message in str(raised.value)
    assert not Run.objects.exists()


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ('<state id="a"/><state id="b"><invoke src="x"/></state>', "there is no such file"),
        ('<state id="a"><transition target="a b"/></state><final id="b"/>', "cannot both be"),
        ('<state id="a" initial="b"><final/></state><state id="b"/>', "cannot start in 'b'"),
        (later('<send event="t" delay="1s" target="#_internal"/>'), "the target '#_internal'"),
        *[
            (later(f'<send event="t" delay="{delay}"/>'), f"of 't': its delay cannot be '{delay}'")
            for delay in ["soon", "-1s", "inf", "nans", "30", "1 month", "1,5s", ""]
        ],
        (later('<send event="t" delayexpr="\'soon\'"/>'), "its delay cannot be 'soon'"),
        (later('<send event="t" delayexpr="5m"/>'), "unreadable delayexpr '5m'"),
        (later("<script>x = 1</script>"), "<script> executes arbitrary code"),
        (later('<send event="t"><param name="x" expr="open(1)"/></send>'), "'open(1)' is not"),
        ('<datamodel><data id="x" src="file:x"/></datamodel><state id="a"/>', "a local file"),
        ('<state id="a"><transition target="gone"/></state>', "no state 'gone'"),
        (later("<raise/>"), "the attribute 'event'"),
        ('<state id="a">', "tag mismatch: state line 1"),
        ("", "it has no state"),
        ('<state id="a"/>\n<final id="a"/>', "line 2: the id 'a' is taken, by line 1"),
        ('\n<state id="a" initial="b"/>', "line 2: it has no state 'b'"),
        (later("<script/>"), "Set chart_trusted = True"),
    ],
)
def test_an_scxml_file_is_refused_when_it_is_loaded(body, message, scxml, start):
    assert_refused_at_load(scxml(body), message, start)


def test_a_missing_file_is_named(tmp_path, start):
    assert_refused_at_load(tmp_path / "gone.scxml", "gone.scxml' cannot be loaded", start)


def test_a_class_from_the_librarys_loader_is_refused(scxml, start):
    assert_refused_at_load(load(scxml('<state id="a"/>')), "Give the Path", start)


class Threaded(StateChart):
    a = State(initial=True)
    b = State(invoke=lambda: None)
    go = a.to(b) | b.to(a)


class Awaiting(StateChart):
    a = State(initial=True)
    go = a.to.itself()

    async def on_go(self):
        pass


class Backwards(StateChart):
    a = State(initial=True)
    go = Event(a.to.itself(), delay=-1)


class Twins(StateChart):
    class both(State.Parallel):
        class left(State.Compound):
            idle = State(value="left idle")

        class right(State.Compound):
            idle = State(value="right idle")

    go = both.to.itself()


@pytest.mark.parametrize(
    ("chart", "message"),
    [
        (Threaded, "State 'b' of Threaded invokes '<lambda>', which would run in a thread"),
        (Awaiting, "'on_go' of Awaiting is async"),
        (Backwards, "Event 'go': its delay cannot be -1"),
        (Twins, "2 state(s) with the id 'idle'"),
        (StateChart, "must be a StateChart class with states"),
    ],
)
def test_a_class_is_refused_when_it_is_loaded(chart, message, start):
    assert_refused_at_load(chart, message, start)


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda m: m.send("go", delay=float("nan")), "'go': its delay cannot be nan"),
        (lambda m: m.send("go", delay=float("inf")), "'go': its delay cannot be inf"),
        (lambda m: m.send("go", delay="soon"), "'go': its delay cannot be 'soon'"),
        (lambda m: m.send("go", delay=1e13), "'go' cannot be delayed: delay_ms"),
        (lambda m: m.send("go", delay=1, send_id=7), "'go' cannot be delayed: send_id"),
        (lambda m: m.send("go", delay=1, who=m.model), r"\['go'\]: data cannot hold a Run"),
        (lambda m: setattr(m, "client", object()), "'client' of its machine cannot hold a object"),
        (lambda m: setattr(m.model, "big", "x" * 2**20), "'big' of its model would take more"),
        (lambda m: m.add_listener(object()), r"calls add_listener\(\)"),
    ],
)
def test_a_step_is_refused_even_if_the_chart_handles_errors(action, message, start):
    class Doing(StateChart):
        a = State(initial=True)
        b = State()
        go = a.to(b, on=lambda machine: action(machine))
        error_execution = b.to(a)

    row = start(Doing)
    with pytest.raises(ChartError, match=message):
        row.send("go")
    assert (Run.objects.get().active_states, row.timers.all().count()) == ({"a"}, 0)


def test_an_unreadable_delayexpr_is_refused_when_it_is_worked_out(start):
    row = start(later('<send event="t" delayexpr="_event.data"/>'))
    with pytest.raises(ChartError, match="of 't': its delay cannot be 30: a bare number"):
        row.send("go", 30)
    row.send("go", timedelta(minutes=2))
    assert row.timers.all().get().effect.delay_ms == 120_000


def test_a_constructor_that_needs_arguments_is_refused(start):
    class Needy(CheckoutChart):
        def __init__(self, gateway):
            super().__init__()

    with pytest.raises(ChartError, match=r"Needy.__init__ .* 'gateway'"):
        start(Needy)


def test_checks_find_a_missing_chart_and_a_missing_callback():
    class Guarded(StateChart):
        a = State(initial=True)
        go = a.to.itself(cond="is_ready")

    assert "The chart is None" in check(None)[0].msg
    assert "is_ready" in check(Guarded)[0].msg
    assert check(Guarded, is_ready=lambda row: True) == []


@isolate_apps("tests.apps.charts")
def test_checks_find_models_whose_timers_would_reach_another_chart():
    class Base(ChartModel):
        chart = CheckoutChart

        class Meta:
            app_label = "charts"

    def ids(name, *, proxy, **attributes):
        meta = type("Meta", (), {"proxy": proxy, "app_label": "charts"})
        model = type(name, (Base,), {"__module__": __name__, "Meta": meta, **attributes})
        return [message.id for message in model.check()]

    assert ids("Same", proxy=True) == []
    assert ids("Other", proxy=True, chart_trusted=True) == ["statichart_timers.E102"]
    assert ids("Helpful", proxy=True, on_sale=lambda row: True) == []
    assert ids("Paying", proxy=True, after_pay=lambda row: None) == ["statichart_timers.E102"]
    assert ids("Child", proxy=False) == ["statichart_timers.W101"]


def test_a_missing_library_says_what_to_install():
    code = (
        "import sys; sys.modules['statemachine'] = None; "
        "import statichart_timers.contrib.statemachine"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "Install statichart-timers[statemachine]" in done.stderr


@pytest.mark.parametrize("reach", ["self", "target"])
def test_an_attribute_set_on_a_state_is_refused(reach, start):
    class Marking(StateChart):
        a = State(initial=True)
        b = State(final=True)
        go = a.to(b)

        def on_enter_b(self, target):
            (self.b if reach == "self" else target).visited = True

    row = start(Marking)
    for _ in range(2):
        with pytest.raises(ChartError, match="sets 'visited' on its state 'b'"):
            row.send("go")
