"""A chart class that invokes functions, children and timeouts."""

import pytest
from django.db import transaction
from statemachine import State, StateChart
from statemachine.contrib.timeout import timeout

from statichart_timers import Discarded, Failure, Retry, Snooze, current_timer, timer_function
from statichart_timers.contrib.statemachine import ChartError, ChartSession, Child
from statichart_timers.models import TimerJob
from tests.apps.charts.models import CHARTS, Run
from tests.support.waits import waits_of

#: What `work` returns or raises, in turn.
ANSWERS = []


@timer_function(retry=Retry(attempts=2, backoff="1m", give_up_on=KeyError))
def work(row, event):
    if isinstance(answer := ANSWERS.pop(0), Exception):
        raise answer
    return answer


@work.on_failure
def work_failed(row, event, failure):
    raise AssertionError("on_failure is only for arm()")


@timer_function
async def fetch(row, event):
    return [row.pk, event.caller_context]


@pytest.fixture(autouse=True)
def _quiet_clock(timer_clock):
    timer_clock.raise_errors = False
    ANSWERS.clear()


def child(chart):
    def fields(parent):
        CHARTS[chart.__name__] = chart
        return {"source": chart.__name__}

    return Child("charts.Run", fields=fields)


def waiting_for(invoke, *, handles_errors=True):
    class Waiting(StateChart):
        busy = State(initial=True, invoke=invoke)
        idle = State()
        ended = State(final=True)

        done_invoke_busy = busy.to(idle, on="keep")
        leave = busy.to(idle)
        again = busy.to.itself() | idle.to(busy)
        poke = busy.to.itself(internal=True)
        late = busy.to(ended)
        end = idle.to(ended)
        if handles_errors:
            error_execution = busy.to(idle, on="keep")

        def keep(self, data=None, error=None):
            self.model.results = [*getattr(self.model, "results", []), error or data]

    return Waiting


def results(row):
    row.refresh_from_db()
    return row.datamodel.get("results", [])


def alerts():
    return list(TimerJob.objects.filter(state="failed", dismissed_at=None))


class Parcel(StateChart):
    moving = State(initial=True)
    arrived = State(final=True, donedata=lambda: {"signed": True})

    arrive = moving.to(arrived)

    def on_enter_moving(self):
        self.send("arrive", delay="1h")

    def on_exit_moving(self):
        self.model.note = "left"


class Depot(StateChart):
    sorting = State(initial=True, invoke=[child(Parcel), work])
    sorted = State(final=True)

    sort = sorting.to(sorted)


def test_a_function_runs_after_the_step_and_its_result_is_the_event_data(start, timer_clock):
    ANSWERS[:] = [Snooze("1m"), ValueError("once"), {"id": (1, 2)}]
    row = start(waiting_for(work))
    assert len(ANSWERS) == 3
    assert [(each.kind, each.state) for each in waits_of(row)] == [("function", "busy")]
    assert TimerJob.objects.get(scope=waits_of(row)[0].scope).event == work.name
    timer_clock.advance("2m")
    assert results(row) == [{"id": (1, 2)}]
    assert '"family"' not in row.chart_data


def test_an_async_function_gets_the_row_and_the_context(start, timer_clock):
    row = start(waiting_for(fetch))
    row.send("again", caller_context="ann")
    timer_clock.advance("1s")
    assert results(row) == [[row.pk, "ann"]]


@pytest.mark.parametrize(
    ("answers", "failure"),
    [
        ([ValueError("a"), ValueError("b")], Failure("ValueError", "b", 2)),
        ([KeyError(7)], Failure("KeyError", "7", 1)),
        ([Discarded("closed")], Failure("Discarded", "closed", 1)),
    ],
)
def test_a_failure_is_an_error_execution(answers, failure, start, timer_clock):
    ANSWERS[:] = answers
    row = start(waiting_for(work))
    timer_clock.advance("1h")
    assert (results(row), alerts()) == ([failure], [])


def test_a_result_that_is_not_plain_data_is_none_and_repeats_no_call(start, timer_clock, caplog):
    ANSWERS[:] = [object(), "a second call"]
    row = start(waiting_for(work))
    timer_clock.advance("1h")
    assert (results(row), row.active_states, ANSWERS) == ([None], {"idle"}, ["a second call"])
    assert "gets None as the result" in caplog.text


@timer_function(atomic=False)
def count_slowly(row, event):
    current_timer().save_checkpoint(1)
    for name in ANSWERS:
        row.send(name)
    current_timer().save_checkpoint(2)
    return "counted"


@pytest.mark.parametrize(
    ("sent", "state", "kept"), [([], "delivered", ["counted"]), (["leave"], "cancelled", [])]
)
def test_a_long_function_gives_its_result_or_ends_with_its_state(
    sent, state, kept, start, timer_clock
):
    ANSWERS[:] = sent
    row = start(waiting_for(count_slowly))
    assert (timer_clock.advance("1s")[0].state, results(row)) == (state, kept)


def test_a_failure_that_no_transition_takes_is_a_failed_timer_until_one_does(start, timer_clock):
    ANSWERS[:] = [KeyError("card"), KeyError("card")]
    row = start(waiting_for(work, handles_errors=False))
    timer_clock.advance("1s")
    [alert] = alerts()
    assert (alert.event, alert.last_error.splitlines()[-1]) == (work.name, "KeyError: 'card'")
    CHARTS["Waiting"] = waiting_for(work)
    TimerJob.objects.all().retry()
    timer_clock.advance("1s")
    assert results(row) == [Failure("KeyError", "'card'", 1)]


@pytest.mark.parametrize("invoke", [work, child(Parcel), timeout(5)])
def test_a_step_that_rolls_back_starts_nothing(invoke, start):
    row = start(waiting_for(invoke))
    row.send("leave")
    before = Run.objects.count(), TimerJob.objects.count()
    with transaction.atomic():
        row.send("again")
        assert TimerJob.objects.pending().exists()
        transaction.set_rollback(True)
    assert (Run.objects.count(), TimerJob.objects.count()) == before


@pytest.mark.parametrize("invoke", [work, child(Depot), timeout(5)])
@pytest.mark.parametrize("how", ["leave", "late", "delete", "delete_all"])
def test_leaving_ending_or_deleting_cancels_all_that_it_started(invoke, how, start):
    row = start(waiting_for(invoke))
    stale = Run.objects.get(pk=row.pk)
    row.send("again")
    assert TimerJob.objects.pending().exists()
    if how.startswith("delete"):
        (stale if how == "delete" else Run.objects.filter(pk=row.pk)).delete()
    else:
        row.send(how)
    assert not TimerJob.objects.pending().exists()
    assert not Run.objects.exclude(pk=row.pk).exclude(chart_status="done", chart_states="")


def test_an_internal_transition_keeps_the_invocation_and_an_external_one_replaces_it(start):
    row = start(waiting_for(work))
    first = waits_of(row)
    row.send("poke")
    assert waits_of(row) == first
    row.send("again")
    assert len(waits_of(row)) == 1
    assert waits_of(row) != first


def test_a_transition_that_an_error_undoes_keeps_the_invocation(start):
    class Undone(StateChart):
        busy = State(initial=True, invoke=work)
        ended = State(final=True)

        leave = busy.to(ended, on="explode")
        error_execution = busy.to.itself(internal=True) | busy.to(ended, cond="never", on="explode")

        def never(self):
            return False

        def before_leave(self):
            raise ValueError

        def explode(self):
            raise ValueError

    row = start(Undone)
    first = waits_of(row)
    row.send("leave")
    assert (row.active_states, waits_of(row)) == ({"busy"}, first)


def test_a_result_never_reaches_a_later_visit(start, timer_clock):
    row = start(waiting_for(child(Parcel)))
    Run.objects.latest("pk").send("arrive")
    row.send("again")
    [dropped] = timer_clock.advance("1s")
    assert (dropped.discard_status, results(row)) == ("superseded", [])
    timer_clock.advance("1h")
    assert results(row) == [{"signed": True}]


def test_a_cancelled_child_runs_its_exit_callbacks(start):
    row = start(waiting_for(child(Parcel)))
    parcel = Run.objects.latest("pk")
    assert [(each.kind, each.scope) for each in waits_of(parcel)] == [("parent", row.timer_scope)]
    row.send("leave")
    assert not parcel.send("arrive")
    assert (parcel.note, parcel.timer_status(), parcel.active_states) == ("left", "done", set())


def test_a_child_whose_callback_makes_its_parent_leave_ends_after_its_step(start):
    class Rude(StateChart):
        here = State(initial=True)
        shout = here.to.itself(on="stop_parent")

        def stop_parent(self):
            self.send("shout", delay="1h")
            Run.objects.earliest("pk").send("leave")

    start(waiting_for(child(Rude)))
    rude = Run.objects.latest("pk")
    rude.send("shout")
    assert (rude.timer_status(), TimerJob.objects.pending().count()) == ("done", 0)


def test_a_deleted_child_is_a_failure_for_its_parent(start, timer_clock):
    row = start(waiting_for(child(Parcel)))
    Run.objects.latest("pk").delete()
    timer_clock.advance("1s")
    assert results(row)[0].error_type == "ChildDeleted"


def test_a_child_that_cannot_be_made_is_an_error_in_the_step(start):
    class Careless(StateChart):
        busy = State(initial=True, invoke=Child(Run, fields=lambda row: 1 / 0))
        stay = busy.to.itself()

    with pytest.raises(ZeroDivisionError):
        start(Careless)
    assert not Run.objects.exists()
    with pytest.raises(ChartError, match="names no installed model"):
        start(waiting_for(Child("charts.Nothing")))


@pytest.mark.parametrize(("on", "state"), [(None, "idle"), ("late", "ended"), ("poke", "busy")])
def test_a_timeout_is_a_timer(on, state, start, timer_clock):
    row = start(waiting_for(timeout(90, on=on)))
    assert timer_clock.advance("89s") == []
    assert len(timer_clock.advance("1h")) == 1
    row.refresh_from_db()
    assert row.active_states == {state}


def test_each_invocation_of_a_state_and_of_each_region_has_its_own_result(start, timer_clock):
    class Both(StateChart):
        class both(State.Parallel):
            class left(State.Compound):
                a = State(initial=True, invoke=[work, timeout(1), timeout(2), fetch])
                done_invoke_a = a.to.itself(internal=True, on="keep")

            class right(State.Compound):
                b = State(initial=True, invoke=child(Parcel))
                c = State(final=True)
                done_invoke_b = b.to(c, on="keep")

        def keep(self, data):
            self.model.results = [*getattr(self.model, "results", []), data]

    ANSWERS[:] = [1]
    row = start(Both)
    timer_clock.advance("2h")
    assert results(row) == [1, [row.pk, None], None, None, {"signed": True}]


def test_posted_events_are_taken_later_and_in_order(start, timer_clock):
    row = start(waiting_for(timeout(60)))
    row.chart_post("done.invoke.busy", data=1)
    row.chart_post("again")
    row.chart_post("done.invoke.busy", data=2)
    assert results(row) == []
    timer_clock.advance("1s")
    assert results(row) == [1, 2]


def test_a_chart_that_invokes_itself_for_ever_is_refused(start):
    class Deep(StateChart):
        down = State(initial=True, invoke=Child(Run, fields={"source": "Deep"}))
        stay = down.to.itself()

    with pytest.raises(ChartError, match="more than 16 levels deep"):
        start(Deep)
    assert not Run.objects.exists()


@pytest.mark.once
def test_two_machines_that_post_for_ever_end_in_one_failed_timer(start, timer_clock, monkeypatch):
    monkeypatch.setattr(
        "statichart_timers.contrib.statemachine._invocations.messages.MOST_HOPS", 10
    )

    class Player(StateChart):
        ready = State(initial=True)
        ball = ready.to.itself(internal=True)

        def on_ball(self):
            Run.objects.exclude(pk=self.model.pk).get().chart_post("ball")

    start(Player)
    start(Player).chart_post("ball")
    assert len(timer_clock.advance("1h")) == 11
    [alert] = alerts()
    assert "more than 10 events" in alert.last_error


@pytest.mark.once
def test_results_do_not_count_as_an_endless_loop(start, timer_clock, monkeypatch):
    monkeypatch.setattr("statichart_timers.contrib.statemachine._invocations.messages.MOST_HOPS", 5)

    class Pages(StateChart):
        reading = State(initial=True, invoke=work)
        ended = State(final=True)

        done_invoke_reading = reading.to.itself(cond="has_more") | reading.to(ended)

        def has_more(self, data):
            return data

    ANSWERS[:] = [True] * 20 + [False]
    row = start(Pages)
    timer_clock.advance("1s")
    row.refresh_from_db()
    assert (row.active_states, ANSWERS) == ({"ended"}, [])


def test_a_session_cannot_invoke(db, settings):
    backend = {"BACKEND": "statichart_timers.deliveries.SessionDelivery"}
    settings.STATICHART_TIMERS = {"DELIVERIES": {"sessions": backend}}
    with pytest.raises(ChartError, match="only the chart of a ChartModel"):
        ChartSession(waiting_for(work), "session:1")
