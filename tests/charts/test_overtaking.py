"""Promises 23 and 24, while another connection is in the middle of a function."""

import threading
from contextlib import contextmanager

import pytest
from django.db import connection
from statemachine import State, StateChart

from statichart_timers._store.base import TimerFilter
from statichart_timers._worker.loop import Worker
from statichart_timers.contrib.statemachine import Child, Each, Undo
from statichart_timers.models import TimerJob
from tests.apps.charts.models import CHARTS, Run
from tests.support.timers import fire, in_thread
from tests.support.waiting import wait_until

from .sagas import CALLS, SCRIPT, a, b, fresh_script, long, plain, saga, scripted, states  # noqa: F401

pytestmark = [pytest.mark.django_db(transaction=True), pytest.mark.postgresql]
refund, slow = scripted("refund", has_undo=False), scripted("slow", has_undo=False, atomic=False)


@contextmanager
def running(name, then=None):
    """Another worker is in that function during the block."""
    began, may_end = threading.Event(), threading.Event()

    def wait(row):
        began.set()
        assert may_end.wait(60)
        CALLS.append(f"end of {name}")
        return then(row) if then else name.upper()

    SCRIPT[name].insert(0, wait)
    worker = Worker("default", TimerFilter())
    done = in_thread(worker.run_forever)
    try:
        assert began.wait(60)
        worker.retire()
        yield
    finally:
        worker.retire()
        may_end.set()
        done.result(60)


def fire_for_a_moment():
    Worker("default", TimerFilter()).drain(0.3)


def settle():
    wait_until(lambda: fire() and not TimerJob.objects.filter(finished_at=None))


def by_hand(charge, refund):
    class ByHand(StateChart):
        charging = State(initial=True, invoke=charge)
        thinking = State()
        refunding = State(invoke=refund)
        cancelled = State(final=True)

        cancel = charging.to(thinking)
        decide = thinking.to(refunding)
        done_invoke_refunding = refunding.to(cancelled)

    return ByHand


def child_that_calls(function):
    class Calling(StateChart):
        busy = State(initial=True, invoke=function)
        ended = State(final=True)
        done_invoke_busy = busy.to(ended)

    CHARTS[function.name] = Calling
    return Child(Run, fields={"source": function.name})


CASES = {
    "a function": lambda: ("plain", plain, refund),
    "a long function": lambda: ("slow", slow, refund),
    "an item": lambda: ("plain 1", Each(plain, over=lambda row: [1]), refund),
    "a child's function": lambda: ("plain", child_that_calls(plain), refund),
    "by a child's function": lambda: ("plain", plain, child_that_calls(refund)),
}


@pytest.mark.parametrize("case", CASES)
def test_nothing_overtakes_a_function_that_is_still_running(case, start):
    name, first, second = CASES[case]()
    row = start(by_hand(first, second))
    with running(name):
        assert row.send("cancel")
        assert row.send("decide")
        fire_for_a_moment()
        assert [name] == CALLS
    settle()
    assert (CALLS, states(row)) == ([name, f"end of {name}", "refund"], "cancelled")
    assert not TimerJob.objects.filter(attempts__gt=1)


def test_nor_in_a_machine_that_release_1_1_0_stored(start):
    row = start(by_hand(plain, refund))
    visit = TimerJob.objects.get().scope.partition("#")[2]
    row._this_row("default").update(
        chart_data='v2:[["dict","progress",["dict","sends",0,"ids",0],"history",["dict"],'
        '"variables",["dict"],"deleted",["dict"],"family",["dict","parent",null,"invocations",'
        f'["list",["dict","visit","{visit}","id","charging.{visit}","state","charging",'
        '"position",0,"kind","function","target","saga.plain","is_left",false]]]]]'
    )
    with running("plain"):
        row.send("cancel")
        row.send("decide")
        fire_for_a_moment()
    settle()
    assert CALLS == ["plain", "end of plain", "refund"]


@pytest.mark.parametrize("function", [b, long])
def test_undo_waits_for_a_running_function_and_undoes_it(function, start):
    name, row = function.name.removeprefix("saga."), start(saga(a, function))
    with running(name):
        row.send("cancel")
        fire_for_a_moment()
        assert ["a", name] == CALLS
    settle()
    assert (CALLS[2:], states(row)) == ([f"end of {name}", f"-{name}", "-a"], "undone")


def test_a_function_that_only_waited_for_another_has_not_started(start):
    class Impatient(StateChart):
        one = State(initial=True, invoke=a)
        two = State(invoke=b)
        undoing = State(invoke=Undo())
        go = one.to(two) | two.to(undoing) | undoing.to(undoing)

    row = start(Impatient)
    with running("a"):
        row.send("go")
        fire_for_a_moment()
        assert TimerJob.objects.get(event=b.name).attempted_at
        row.send("go")
    settle()
    assert CALLS == ["a", "end of a", "-a"]


@pytest.mark.parametrize(("function", "is_durable"), [(a, True), (plain, False)])
def test_the_claim_of_a_function_with_an_undo_is_on_the_disk_first(function, is_durable, start):
    start(saga(function, b))
    with connection.cursor() as cursor:
        cursor.execute(
            """SET synchronous_commit = on;
            SELECT statichart_timers_claim(1, queue, delivery, run_at, id),
                current_setting('synchronous_commit') FROM statichart_timers_timerjob"""
        )
        cursor.nextset()
        assert cursor.fetchone()[1] == ("on" if is_durable else "off")
        cursor.execute("RESET synchronous_commit")


def test_a_save_in_a_function_writes_only_what_it_changed(start):
    def save(row):
        row.source += " "
        row.save()

    row = start(by_hand(plain, refund))
    CHARTS["ByHand "] = CHARTS["ByHand"]
    with running("plain", then=save):
        row.note = "written by a step"
        row.send("cancel")
    assert (states(row), row.note, row.source) == ("thinking", "written by a step", "ByHand ")


def test_a_save_in_a_function_does_not_bring_back_a_deleted_row(start):
    row = start(by_hand(plain, refund))
    with running("plain", then=lambda row: row.save()):
        row.delete()
    assert not Run.objects.exists()
    assert "has been deleted" in TimerJob.objects.get().last_error
