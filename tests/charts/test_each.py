"""`Each`: a function or a child for each item, and one step for all."""

from itertools import count

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from statemachine import State, StateChart

from statichart_timers import Snooze
from statichart_timers.contrib.statemachine import ChartError, Child, Each
from statichart_timers.models import TimerJob
from tests.apps.charts.models import CHARTS, Run

from .sagas import (  # noqa: F401
    CALLS,
    SCRIPT,
    a,
    alerts,
    b,
    clock,
    fresh_script,
    leftovers,
    long,
    plain,
    results,
    saga,
    scripted,
    states,
)

pytestmark = pytest.mark.usefixtures("clock")
limited = scripted("limited", delivery="limited")


class Parcel(StateChart):
    moving = State(initial=True)
    arrived = State(final=True, donedata="note")

    arrive = moving.to(arrived)
    moving.to(arrived, cond="is_local")

    def is_local(self):
        return self.model.note == "local"

    def note(self):
        return self.model.note


def parcels(*notes):
    CHARTS["Parcel"] = Parcel
    child = Child(Run, fields=lambda row, item: {"source": "Parcel", "note": item})
    return Each(child, over=lambda row: notes)


@pytest.mark.parametrize("function", [a, plain, long])
def test_the_results_are_in_the_order_of_the_items(function, start, timer_clock):
    name = function.name.removeprefix("saga.")
    SCRIPT[f"{name} 1"] = [Snooze("1m")]
    row = start(saga(Each(function, over=lambda row: iter([1, 2, 3])), b))
    timer_clock.advance("1h")
    assert results(row) == [[f"{name.upper()} {each}" for each in (1, 2, 3)], "B"]
    assert TimerJob.objects.filter(scope=row.timer_scope).count() <= 2


def test_an_item_that_returns_nothing_keeps_its_place(start, timer_clock):
    SCRIPT.update({"plain 1": [None], "plain 3": [None]})
    row = start(saga(Each(plain, over=lambda row: [1, 2, 3]), b))
    timer_clock.advance("1s")
    assert results(row)[0] == [None, "PLAIN 2", None]


def test_with_no_items_it_is_done_at_once(start, timer_clock):
    row = start(saga(Each(a, over=lambda row: Run.objects.none().values_list("pk")), parcels()))
    timer_clock.advance("0s")
    assert results(row) == [[], []]


def test_the_first_failure_is_its_failure_and_stops_the_others(start, timer_clock):
    SCRIPT.update({"plain 1": [Snooze("1h")], "plain 2": [KeyError()], "plain 3": [KeyError()]})
    row = start(saga(Each(plain, over=lambda row: [1, 2, 3]), b))
    timer_clock.advance("1d")
    assert (CALLS, states(row), alerts()) == (["plain 1", "plain 2", "plain 3"], "undone", [])


def test_after_a_failure_the_items_that_returned_are_undone(start, timer_clock):
    SCRIPT.update({"a 1": [OSError()], "a 2": [KeyError()]})
    row = start(saga(Each(a, over=lambda row: [1, 2, 3]), b))
    timer_clock.advance("1d")
    assert (CALLS, states(row)) == (["a 1", "a 2", "a 3", "a 1", "-a 1", "-a 3"], "undone")


def test_an_item_that_failed_unhandled_is_retried_alone(start, timer_clock):
    class Careless(StateChart):
        busy = State(initial=True, invoke=Each(a, over=lambda row: [1, 2]))
        ended = State(final=True)
        done_invoke_busy = busy.to(ended)

    SCRIPT["a 1"] = [KeyError()]
    row = start(Careless)
    timer_clock.advance("1h")
    TimerJob.objects.failed().retry()
    timer_clock.advance("1s")
    assert (CALLS, states(row), leftovers()) == (["a 1", "a 2", "a 1"], "ended", 0)


def test_children_end_in_any_order(start, timer_clock):
    row = start(saga(parcels("far", "local", "near"), b))
    for note in "near", "far":
        timer_clock.advance("1s")
        assert states(row) == "one"
        Run.objects.get(note=note).send("arrive")
    timer_clock.advance("1s")
    assert results(row) == [["far", "local", "near"], "B"]


@pytest.mark.parametrize("how", ["cancel", "a child is deleted"])
def test_leaving_the_state_ends_the_children(how, start, timer_clock):
    row = start(saga(parcels("far", "local", "near"), b))
    timer_clock.advance("1s")
    row.send(how) if how == "cancel" else Run.objects.get(note="far").delete()
    timer_clock.advance("1s")
    assert (states(row), Run.objects.filter(chart_status="active").get()) == ("undone", row)


def test_each_region_of_a_parallel_state_has_its_own(start, timer_clock):
    class Both(StateChart):
        class both(State.Parallel):
            class left(State.Compound):
                x = State(initial=True, invoke=Each(long, over=lambda row: [1]))
                x_done = State(final=True)
                done_invoke_x = x.to(x_done, on="keep")

            class right(State.Compound):
                y = State(initial=True, invoke=parcels("local", "local"))
                y_done = State(final=True)
                done_invoke_y = y.to(y_done, on="keep")

        def keep(self, data):
            self.model.results = sorted([*getattr(self.model, "results", []), data])

    row = start(Both)
    timer_clock.advance("1s")
    assert (results(row), row.chart_status) == ([["LONG 1"], ["local", "local"]], "done")
    assert leftovers() == 0


def test_items_and_their_undos_keep_to_a_rate(start, timer_clock, settings):
    settings.STATICHART_TIMERS = {"DELIVERIES": {"limited": {"RATE": "2/m"}}}
    row = start(saga(Each(limited, over=lambda row: range(9)), b))
    timer_clock.advance("90s")
    assert [f"limited {each}" for each in range(4)] == CALLS
    row.send("cancel")
    timer_clock.advance("1m")
    assert CALLS[4:] == ["-limited 3", "-limited 2"]
    timer_clock.advance("1h")
    assert (CALLS[6:], states(row)) == (["-limited 1", "-limited 0"], "undone")


def test_queries_are_linear_and_the_row_does_not_grow(start, timer_clock):
    """The small twin of the fan-out in benchmarks/."""

    def cost(items):
        with CaptureQueriesContext(connection) as queries:
            row = start(saga(Each(plain, over=lambda row: range(items)), b))
            size = len(row.chart_data)
            timer_clock.advance("1s")
        return len(queries), size

    (few, size), (more, _), (most, same_size) = map(cost, (5, 10, 15))
    assert (most - more, same_size) == (more - few, size)


@pytest.mark.once
@pytest.mark.parametrize(
    ("over", "message"),
    [
        (lambda row: count(), "more than 100,000 items"),
        (lambda row: "abc", "must return items, such as a list, not str"),
        (lambda row: None, "must return items, such as a list, not NoneType"),
        (lambda row: [1, row], "cannot invoke 'saga.a'"),
    ],
)
def test_bad_items_are_its_failure_and_start_nothing(over, message, start, timer_clock):
    row = start(saga(Each(a, over=over), b))
    timer_clock.advance("1s")
    assert message in TimerJob.objects.get(state="failed").last_error
    assert (states(row), CALLS, leftovers()) == ("undone", [], 0)


def test_the_items_of_a_new_row_are_those_that_were_stored_with_it(start, timer_clock):
    lines = []
    start(saga(Each(a, over=lambda row: lines), b))
    lines += [1, 2]
    timer_clock.advance("1s")
    assert CALLS == ["a 1", "a 2", "b"]


@pytest.mark.parametrize("of_children", [False, True])
def test_a_state_that_is_left_at_once_starts_no_item(of_children, start, timer_clock):
    row = start(saga(parcels("far") if of_children else Each(a, over=lambda row: [1]), b))
    row.send("cancel")
    timer_clock.advance("1s")
    assert (states(row), CALLS, Run.objects.count(), leftovers()) == ("undone", [], 1, 0)


@pytest.mark.once
def test_bad_arguments_are_refused():
    with pytest.raises(ChartError, match="takes a timer function or a Child"):
        Each(print, over=list)
    with pytest.raises(ChartError, match="over must be a function of the row"):
        Each(a, over=[1])
