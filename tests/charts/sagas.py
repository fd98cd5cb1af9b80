"""Functions with undos that follow a script, and charts to put them in."""

from collections import defaultdict

import pytest
from statemachine import State, StateChart

from statichart_timers import Retry, timer_function
from statichart_timers.contrib.statemachine import Undo
from statichart_timers.contrib.statemachine.models import StoredCall
from statichart_timers.models import TimerJob

#: Each attempt, as `"a"`, `"a 1"` with an item, or `"-a 1"` for its undo.
CALLS = []
#: By those names: what the next attempts return, raise or call, and the keys that they got.
SCRIPT, KEYS = defaultdict(list), defaultdict(set)


def attempt(name, row, event):
    name = name if event.data is None else f"{name} {event.data}"
    CALLS.append(name)
    KEYS[name].add(event.idempotency_key)
    answer = SCRIPT[name].pop(0) if SCRIPT[name] else name.upper()
    if isinstance(answer, Exception):
        raise answer
    return answer(row) if callable(answer) else answer


def scripted(name, *, has_undo=True, **options):
    retry = Retry(attempts=3, backoff="1m", give_up_on=LookupError)

    @timer_function(name=f"saga.{name}", retry=retry, **options)
    def function(row, event):
        return attempt(name, row, event)

    def undo(row, event, result):
        assert result == (name if event.data is None else f"{name} {event.data}").upper()
        return attempt(f"-{name}", row, event)

    if has_undo:
        function.undo(retry=Retry(attempts=2, backoff="1m"), **options)(undo)
    return function


a, b = scripted("a"), scripted("b")
plain, long = scripted("plain", has_undo=False), scripted("long", atomic=False)


@pytest.fixture(autouse=True)
def fresh_script():
    for each in CALLS, SCRIPT, KEYS:
        each.clear()


@pytest.fixture
def clock(timer_clock):
    timer_clock.raise_errors = False
    return timer_clock


def saga(first, second, undo=None):
    class Saga(StateChart):
        one = State(initial=True, invoke=first)
        two = State(invoke=second)
        waiting = State()
        undoing = State(invoke=undo or Undo())
        undone = State()
        ended = State(final=True)

        done_invoke_one = one.to(two, on="keep")
        done_invoke_two = two.to(waiting, on="keep")
        cancel = undoing.from_(one, two, waiting, undoing, undone)
        error_execution = undoing.from_(one, two)
        done_invoke_undoing = undoing.to(undone)
        again = two.from_(waiting, undone)
        end = ended.from_(one, two, waiting, undoing, undone)

        def keep(self, data):
            self.model.results = [*getattr(self.model, "results", []), data]

    return Saga


def states(row):
    row.refresh_from_db()
    return row.chart_states


def results(row):
    row.refresh_from_db()
    return row.datamodel.get("results", [])


def alerts():
    return sorted(TimerJob.objects.failed().values_list("event", flat=True))


def leftovers():
    return TimerJob.objects.filter(finished_at=None).count() + StoredCall.objects.count()
