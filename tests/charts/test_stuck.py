"""Promise 27: no workflow is stuck in silence, and each can be mended."""

import json
from io import StringIO

import pytest
from asgiref.sync import async_to_sync
from django.core.management import call_command
from statemachine import HistoryState, State, StateChart
from statemachine.contrib.timeout import timeout

from statichart_timers import Discarded, Retry, timer_function
from statichart_timers._operating.search import search as admin_search
from statichart_timers.contrib.statemachine import ChartError, Child, Each, Undo
from statichart_timers.contrib.statemachine._repair import search
from statichart_timers.contrib.statemachine._repair.stuck import why_stuck
from statichart_timers.models import TimerJob
from statichart_timers.status import get_status
from tests.apps.charts.models import CHARTS, Checkout, Run, TrustedRun
from tests.projects.checking import problems

CALLS = []
#: What the next calls of each function, or for each item, raise or return.
ANSWERS = {}


def note(name, event):
    name += "" if event.data is None else f" {event.data}"
    CALLS.append((name, event.idempotency_key))
    if isinstance(answer := (ANSWERS.get(name) or [None]).pop(0), Exception):
        raise answer
    return answer


@timer_function(name="stuck.charge", retry=Retry(attempts=1))
def charge(row, event):
    return note("charge", event)


@charge.undo(retry=Retry(attempts=1))
def refund(row, event, result):
    return note("refund", event)


@timer_function(name="stuck.screen", retry=Retry(attempts=1))
def screen(row, event):
    return note("screen", event)


def called():
    return [name for name, _ in CALLS]


def keys_of(name):
    return {key for each, key in CALLS if each == name}


def chart(invoke, *, waits=True):
    class Steps(StateChart):
        busy = State(initial=True, invoke=invoke) if invoke else State(initial=True)
        resting = State()
        undoing = State(invoke=Undo())
        over = State(final=True)

        rest = busy.to(resting)
        cancel = resting.to(undoing)
        done_invoke_undoing = undoing.to(over)
        if waits:
            done_invoke_busy = busy.to(resting)

    return Steps


class Kid(StateChart):
    playing = State(initial=True)
    home = State(final=True)
    call = playing.to(home)


KID = Child(TrustedRun, fields=lambda *_: {"source": "Kid"})
ITEMS = Each(charge, over=lambda row: [1, 2, 3])
KIDS = Each(KID, over=lambda row: [1, 2])
EVERY_KIND = [charge, timeout(60), KID, ITEMS, KIDS]


@pytest.fixture(autouse=True)
def _fresh(db, timer_clock, monkeypatch):
    timer_clock.raise_errors = False
    CALLS.clear()
    ANSWERS.clear()
    monkeypatch.setitem(CHARTS, "Kid", Kid)


@pytest.fixture
def deploy(monkeypatch):
    """Give `Checkout` this chart."""
    return lambda chart: monkeypatch.setattr(Checkout, "chart", chart)


@pytest.fixture
def begin(deploy):
    return lambda chart: deploy(chart) or Checkout.objects.create()


def reasons(row):
    """Also holds the search of the table to the answer for one row."""
    row.refresh_from_db()
    found = [each.reason for each in why_stuck(row)]
    assert (row in type(row).objects.stuck()) == bool(found)
    return found


def finish(row, clock):
    clock.advance("2m")
    for child in TrustedRun.objects.all():
        child.send("call")
    clock.advance("1s")
    assert reasons(row) == []
    return row.active_states


def command(*arguments):
    call_command(*arguments, "--json", stdout=(output := StringIO()))
    return json.loads(output.getvalue())


def prune():
    call_command("timers_prune", "--older-than", "0s", stdout=StringIO())


@pytest.mark.parametrize("invoke", [*EVERY_KIND, [charge, timeout(60)], None])
@pytest.mark.parametrize("waits", [True, False])
def test_a_healthy_row_is_never_stuck_and_at_rest_is_not_even_loaded(
    invoke, waits, begin, timer_clock, monkeypatch
):
    row = begin(chart(invoke, waits=waits))
    for step in lambda: None, lambda: finish(row, timer_clock), prune:
        step()
        assert (reasons(row), row.chart_retry()) == ([], 0)
        with monkeypatch.context() as patch:
            patch.setattr(search, "examine", None)
            assert not Checkout.objects.stuck()


def test_a_result_on_its_way_counts_as_under_way(begin, timer_clock):
    row = begin(chart(KID))
    TrustedRun.objects.get().send("call")
    assert reasons(row) == []
    row.timers.all().cancel_pending()
    assert (reasons(row), row.chart_retry()) == (["cancelled"], 1)
    assert (finish(row, timer_clock), TrustedRun.objects.count()) == ({"resting"}, 1)


@pytest.mark.parametrize("answer", [OSError("down"), Discarded("closed")])
@pytest.mark.parametrize("is_dismissed", [False, True])
def test_a_failure_that_nothing_takes_is_retried_under_the_same_key(
    answer, is_dismissed, begin, timer_clock
):
    ANSWERS["charge"] = [answer]
    row = begin(chart(charge))
    timer_clock.advance("1s")
    if is_dismissed:
        assert TimerJob.objects.failed().dismiss() == 1
    assert (reasons(row), why_stuck(row)[0].timer.event) == (["failed"], charge.name)
    assert (row.chart_retry(), reasons(row), row.chart_retry()) == (1, [], 0)
    assert finish(row, timer_clock) == {"resting"}
    assert (called(), len(keys_of("charge"))) == (["charge"] * 2, 1)
    assert not TimerJob.objects.failed()


@pytest.mark.parametrize("invoke", [charge, timeout(60), ITEMS])
def test_what_an_operator_has_cancelled_goes_on(invoke, begin, timer_clock):
    row = begin(chart(invoke))
    if invoke is ITEMS:  # start its items, and call none
        next(timer_clock._attempts_until(timer_clock.now()))
    keys = {job.idempotency_key for job in row.timers.all().pending()}
    assert row.timers.all().cancel_pending() == len(keys)
    assert (reasons(row), row.chart_retry()) == (["cancelled"], 1)
    assert finish(row, timer_clock) == {"resting"}
    assert {key for _, key in CALLS} in (keys, set())


def test_an_each_that_was_cancelled_before_its_items_goes_on(begin, timer_clock):
    row = begin(chart(ITEMS))
    assert row.timers.all().cancel_pending() == 1
    assert (reasons(row), row.chart_retry()) == (["cancelled"], 1)
    assert (finish(row, timer_clock), len(CALLS)) == ({"resting"}, 3)


@pytest.mark.parametrize("invoke", [charge, timeout(60)])
def test_a_row_stays_stuck_after_its_timer_is_pruned(invoke, begin, timer_clock):
    row = begin(chart(invoke))
    key = row.timers.all().get().idempotency_key
    row.timers.all().cancel_pending()
    timer_clock.advance("1s")
    prune()
    assert (row.timers.all().count(), reasons(row), row.chart_retry()) == (0, ["cancelled"], 1)
    assert finish(row, timer_clock) == {"resting"}
    assert keys_of("charge") == ({key} if invoke is charge else set())


def test_a_call_whose_result_is_lost_is_not_made_again(begin, timer_clock, monkeypatch):
    row = begin(chart(charge))
    with monkeypatch.context() as patch:
        patch.setattr(Checkout, "on_timer", lambda row, event: Discarded("lost"))
        timer_clock.advance("1s")
    prune()
    assert reasons(row) == ["cancelled"]
    with pytest.raises(ChartError, match="some of it may be done"):
        row.chart_retry()


@pytest.mark.parametrize(("function", "alerts"), [(screen, 0), (charge, 1)])
def test_a_move_ends_an_alert_unless_there_may_be_something_to_undo(
    function, alerts, begin, timer_clock
):
    ANSWERS.update(screen=[OSError()], charge=[OSError()])
    row = begin(chart(function))
    timer_clock.advance("1s")
    row.chart_move("resting")
    assert (reasons(row), TimerJob.objects.failed().count()) == ([], alerts)


def test_only_the_failed_items_of_an_each_are_called_again(begin, timer_clock):
    ANSWERS["charge 2"] = [OSError()]
    row = begin(chart(ITEMS))
    timer_clock.advance("1s")
    assert (reasons(row), row.chart_retry()) == (["failed"], 1)
    assert finish(row, timer_clock) == {"resting"}
    assert sorted(called()) == ["charge 1", "charge 2", "charge 2", "charge 3"]


def test_a_failed_undo_is_retried_and_the_earlier_ones_follow(begin, timer_clock):
    ANSWERS["refund 2"] = [OSError()]
    row = begin(chart(ITEMS))
    timer_clock.advance("1s")
    row.send("cancel")
    timer_clock.advance("1s")
    assert (reasons(row), row.chart_retry()) == (["failed"], 1)
    assert finish(row, timer_clock) == {"over"}
    assert called()[3:] == ["refund 3", "refund 2", "refund 2", "refund 1"]
    assert len(keys_of("refund 2")) == 1


def test_a_deleted_child_is_started_anew(begin, timer_clock):
    row = begin(chart(KID))
    TrustedRun.objects.get().delete()
    timer_clock.advance("1s")
    assert (reasons(row), row.chart_retry()) == (["child_gone"], 1)
    assert (finish(row, timer_clock), TimerJob.objects.failed().count()) == ({"resting"}, 0)


def test_an_each_that_lacks_a_child_is_not_repeated_unasked(begin, timer_clock):
    row = begin(chart(KIDS))
    timer_clock.advance("1s")
    first, second = TrustedRun.objects.all()
    first.send("call")
    second.delete()
    timer_clock.advance("1s")
    with pytest.raises(ChartError, match=r"Call chart_move\('busy'\)"):
        row.chart_retry()
    assert (reasons(row), TimerJob.objects.failed().count()) == (["child_gone"], 1)
    row.chart_move("busy")
    assert finish(row, timer_clock) == {"resting"}


@pytest.mark.parametrize("invoke", EVERY_KIND)
def test_backfill_starts_what_a_deploy_has_added(invoke, begin, deploy, timer_clock):
    row = begin(chart(None))
    deploy(chart(invoke))
    assert reasons(row) == ["not_started"]
    assert command("timers_backfill", "charts.Checkout", "--dry-run")["armed"] == 1
    assert [command("timers_backfill", "charts")["armed"] for _ in range(2)] == [1, 0]
    assert finish(row, timer_clock) == {"resting"}


def test_backfill_leaves_a_failure_alone(begin, timer_clock):
    ANSWERS["charge"] = [OSError()]
    row = begin(chart(charge))
    timer_clock.advance("1s")
    assert (command("timers_backfill", "charts")["armed"], reasons(row)) == (0, ["failed"])


def test_a_result_counts_only_for_what_its_state_invokes_now(begin, deploy, timer_clock):
    row = begin(chart(screen))
    deploy(chart(charge))
    assert reasons(row) == ["changed"]
    timer_clock.advance("1s")
    assert (called(), reasons(row), row.active_states) == (["screen"], ["changed"], {"busy"})
    assert row.chart_retry() == 1
    assert (finish(row, timer_clock), called()) == ({"resting"}, ["screen", "charge"])


def test_what_is_no_longer_invoked_is_stopped(begin, deploy, timer_clock):
    row = begin(chart(screen))
    deploy(chart(None))
    assert (reasons(row), row.chart_retry()) == (["changed"], 1)
    assert (finish(row, timer_clock), called()) == ({"busy"}, [])


@pytest.mark.parametrize("has_ended", [False, True])
def test_an_invocation_put_before_another_repeats_nothing(has_ended, begin, deploy, timer_clock):
    row = begin(chart(charge, waits=False))
    if has_ended:
        timer_clock.advance("1s")
    deploy(chart([screen, charge], waits=False))
    assert (reasons(row), row.chart_retry()) == (["not_started"], 1)
    assert (finish(row, timer_clock), called()) == ({"busy"}, ["charge", "screen"])


@pytest.mark.parametrize(("waits", "expected"), [(True, ["not_started"]), (False, [])])
def test_a_row_of_release_1_may_have_had_its_result(waits, expected, begin, deploy):
    row = begin(chart(None))
    old = row.chart_data.replace("v3:", "v1:")
    Checkout.objects.update(chart_data=old)
    deploy(chart(charge, waits=waits))
    assert reasons(row) == expected
    row.send("cancel")  # a step, which stores it in today's format
    assert (reasons(row), row.chart_data[:3]) == (expected, "v3:")


def test_scxml_and_a_chart_per_row(start, timer_clock, monkeypatch):
    monkeypatch.setattr(Run, "chart_invokes", {"work": charge})
    row = start(
        """<state id="a">
          <invoke id="w" type="python" src="work"/><transition event="done.invoke.w" target="b"/>
          <invoke><content><scxml><state id="c"/></scxml></content></invoke>
        </state><state id="b"/>"""
    )
    assert reasons(row) == []
    monkeypatch.setattr(Run, "chart_invokes", {"work": screen})
    assert (reasons(row), row.chart_retry()) == (["changed"], 1)
    assert (finish(row, timer_clock), called()) == ({"b"}, ["screen"])


def test_the_queryset_is_lazy_and_can_be_narrowed(begin, django_assert_num_queries):
    rows = [begin(chart(charge)) for _ in range(3)]
    with django_assert_num_queries(0):
        stuck = Checkout.objects.exclude(pk=rows[0].pk).stuck().order_by("-pk")
    assert stuck.count() == 0
    TimerJob.objects.all().cancel_pending()
    assert list(stuck.all()) == [rows[2], rows[1]]
    assert Checkout.objects.exclude(pk__in=stuck.values("pk")).get() == rows[0]
    assert stuck.filter(pk=rows[1].pk).update(amount=1) == 1


def test_status_and_timers_check_count_them(begin):
    rows = [begin(chart(charge)) for _ in range(3)]
    for row in rows[:2]:
        row.timers.all().cancel_pending()
    assert get_status().stuck == command("timers_status")["stuck"] == 2
    assert problems() == [("stuck_stopped", "charts.checkout", "busy", 2, rows[0].timer_scope)]


@pytest.mark.django_db(transaction=True)
def test_the_metrics_count_them(begin):
    from statichart_timers.contrib.prometheus import TimerCollector

    begin(chart(charge)).timers.all().cancel_pending()
    *_, gauge = TimerCollector().collect()
    assert (gauge.name, gauge.samples[0].value) == ("statichart_timers_stuck", 1)


def test_a_row_has_its_functions_timers_and_no_other_rows(begin):
    row, _ = (begin(chart([ITEMS, charge, screen])) for _ in range(2))
    TimerJob.objects.arm(f"{row.timer_scope}#key", "of_a_text_key", after="1h")
    assert row.timers.all().count() == 3
    assert len(command("timers_list", "--scope", row.timer_scope)) == 3
    for term in row.timer_scope, f"checkout {row.pk}":
        assert TimerJob.objects.filter(admin_search(TimerJob.objects.all(), term)).count() == 3


class Trip(StateChart):
    class booking(State.Parallel):
        class flight(State.Compound):
            flying = State(initial=True, invoke=charge)
            flown = State(final=True)
            done_invoke_flying = flying.to(flown)

        class room(State.Compound):
            asking = State(initial=True, invoke=screen)
            booked = State()
            last = HistoryState()
            done_invoke_asking = asking.to(booked)

    home = State()
    over = State(final=True)
    leave = booking.to(home)
    end = home.to(over)

    def on_exit_state(self, source, event):
        self.model.note += f"-{source.id} "

    def on_enter_state(self, target, caller_context):
        self.model.note += f"+{target.id} "
        if caller_context == "fail":
            raise RuntimeError("no entry")


@pytest.fixture
def trip(begin, monkeypatch):
    monkeypatch.setattr(Checkout, "chart_history", "1d")
    row = begin(Trip)
    row.note = ""
    return row


def test_a_move_within_a_region_leaves_the_others_alone(trip, timer_clock):
    trip.chart_move(Trip.booking.room.booked)
    timer_clock.advance("1s")
    assert (trip.note, called()) == ("-asking +booked ", ["charge"])
    step = trip.chart_steps()[1]
    assert (step.cause, step.exited, step.entered) == ("move", ("asking",), ("booked",))


def test_a_row_is_mended_from_async_code(begin, timer_clock):
    ANSWERS["charge 2"] = [OSError()]
    row = begin(chart(ITEMS))
    timer_clock.advance("1s")
    assert async_to_sync(row.chart_aretry)() == 1
    async_to_sync(row.chart_amove)("resting")
    assert row.active_states == {"resting"}


def test_a_move_enters_what_a_transition_would(trip, timer_clock):
    trip.chart_move("home")
    trip.note = ""
    trip.chart_move("booked")
    assert trip.note == "-home +booking +flight +flying +room +booked "
    timer_clock.advance("1s")
    assert called() == ["charge"]
    trip.chart_move("over")
    assert trip.chart_status == "done"
    with pytest.raises(ChartError, match="it has ended"):
        trip.chart_move("home")
    assert trip.chart_retry() == 0


def test_a_move_that_is_refused_changes_nothing(trip):
    before = trip.chart_data
    for state in "nowhere", None:
        with pytest.raises(ChartError, match="has no state"):
            trip.chart_move(state)
    with pytest.raises(RuntimeError, match="no entry"):
        trip.chart_move("home", caller_context="fail")
    trip.refresh_from_db()
    assert (trip.chart_data, trip.timers.all().pending().count()) == (before, 2)


def test_a_row_can_be_moved_out_of_a_state_that_is_gone(begin, deploy, timer_clock):
    row = begin(chart(screen))
    deploy(Trip)
    assert reasons(row) == ["changed"]
    row.chart_move("home")
    assert (finish(row, timer_clock), called()) == ({"home"}, [])
