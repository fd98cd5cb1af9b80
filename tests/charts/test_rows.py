from collections import OrderedDict, namedtuple
from datetime import timedelta

import pytest
from asgiref.sync import async_to_sync
from django.core import serializers
from django.db import transaction
from django.db.models import F
from django.utils import timezone
from statemachine import Event, State, StateChart, StateMachine
from statemachine.exceptions import TransitionNotAllowed

from statichart_timers.contrib.statemachine import ChartError
from statichart_timers.models import TimerJob
from tests.apps.charts.charts import CheckoutChart
from tests.apps.charts.models import CHARTS, Checkout, Run

pytestmark = pytest.mark.django_db


def stored(row):
    return type(row).objects.using(row._state.db).get(pk=row.pk)


def timers(row):
    return list(row.timers.all().order_by("ordinal").values_list("ordinal", "send_id", "state"))


def test_creating_a_row_enters_the_initial_state_and_arms_its_timer(timer_clock):
    checkout = Checkout.objects.create()
    for row in checkout, stored(checkout):
        assert (row.active_states, row.timer_status()) == (frozenset({"paying"}), "active")
        assert (row.note, row.state) == ("paying ", "the host's own")
    assert checkout.timers.due_at("payment") == timer_clock.now() + timedelta(seconds=60)


def test_loading_saving_and_ignored_events_arm_nothing():
    checkout = Checkout.objects.create()
    for _ in range(10):
        row = stored(checkout)
        row.save()
        assert row.send("back") is False
    assert timers(checkout) == [(1, "payment", "scheduled")]
    assert stored(checkout).changed_at == row.changed_at
    assert stored(checkout).note == "paying "


def test_send_says_whether_a_transition_was_taken():
    checkout = Checkout.objects.create()
    events = ["back", "tpyo", "paying", "on_pay", "leave", "back", "pay", "pay"]
    assert [checkout.send(event) for event in events] == [False] * 4 + [True] * 3 + [False]
    assert timers(checkout) == [(1, "payment", "cancelled"), (2, "payment", "cancelled")]
    with pytest.raises(TypeError, match="name of an event, not None"):
        checkout.send(None)


def test_what_a_callback_changes_on_the_row_is_saved():
    checkout = Checkout.objects.create()
    before = checkout.changed_at
    assert async_to_sync(checkout.asend)("pay", amount=30)
    for row in checkout, stored(checkout):
        assert (row.amount, row.active_states, row.timer_status()) == (30, {"paid"}, "done")
        assert row.changed_at > before


def test_a_step_sees_the_row_as_it_is_now_with_the_unsaved_edits_of_the_caller():
    checkout = Checkout.objects.create()
    Checkout.objects.update(amount=5)
    checkout.extras["coupon"] = "x"
    checkout.note = "edited "
    checkout.send("pay", amount=30)
    row = stored(checkout)
    assert (row.amount, row.note, row.extras) == (35, "edited paid ", {"coupon": "x"})


def test_a_stale_save_cannot_rewind_the_machine():
    checkout = Checkout.objects.create()
    stale, deferred = stored(checkout), Checkout.objects.only("note").get()
    checkout.send("pay")
    stale.amount = 7
    stale.save()
    stale.save(update_fields=["chart_states", "chart_status", "chart_data"])
    deferred.save()
    assert (stored(checkout).active_states, stored(checkout).amount) == ({"paid"}, 7)
    assert stale.send("leave") is False
    assert stale.timer_status() == "done"


def test_a_rollback_undoes_the_step_and_its_timers():
    checkout = Checkout.objects.create()
    with transaction.atomic():
        checkout.send("leave")
        checkout.send("back")
        transaction.set_rollback(True)
    assert timers(checkout) == [(1, "payment", "scheduled")]
    assert checkout.send("leave")


def test_a_timer_is_a_step(timer_clock):
    checkout = Checkout.objects.create()
    assert timer_clock.advance("59s") == []
    assert [job.state for job in timer_clock.advance("1s")] == ["delivered"]
    assert (stored(checkout).active_states, stored(checkout).note) == (
        {"expired"},
        "paying expired ",
    )


def test_a_finished_machines_timers_are_discarded_as_done(start, timer_clock):
    row = start(
        """<state id="a"><onentry><send event="t" delay="1h"/></onentry>
        <transition event="end" target="b"/></state><final id="b"/>"""
    )
    row.send("end")
    assert [(job.state, job.discard_status) for job in timer_clock.advance("1h")] == [
        ("discarded", "done")
    ]


def test_a_machine_that_ends_cancels_its_suspended_timers():
    checkout = Checkout.objects.create()
    checkout.timers.arm("nudge", after="1h")
    checkout.timers.all().filter(event="nudge").suspend()
    checkout.send("leave")
    assert checkout.timers.all().get(event="nudge").state == "suspended"
    checkout.send("back")
    checkout.send("pay")
    assert checkout.timers.all().get(event="nudge").state == "cancelled"


def test_timers_armed_by_hand_reach_a_handler_or_else_the_chart(timer_clock):
    checkout = Checkout.objects.create()
    checkout.timers.arm("nudge", after="1s")
    checkout.timers.arm("pay", after="2s", data={"amount": 9})
    timer_clock.advance("2s")
    assert (stored(checkout).note, stored(checkout).amount) == ("paying nudged paid ", 9)


def test_caller_context_reaches_callbacks_and_the_timers_that_they_arm(start, timer_clock):
    seen = []

    class Relay(StateChart):
        waiting = State(initial=True)
        tick = Event(waiting.to.itself(), delay="1h")

        def on_enter_waiting(self, caller_context, event, **kwargs):
            seen.append(caller_context)
            self.cancel_event("tick")
            self.tick(send_id="tick", caller_context=caller_context)

    CHARTS["relay"] = Relay
    row = Run(source="relay")
    row.save(caller_context="created")
    timer_clock.advance("1h")
    row.send("tick", delay=0, caller_context={"trace": 1})
    timer_clock.advance("2h")
    assert seen == ["created"] * 2 + [{"trace": 1}] * 3
    assert [job.effect.data for job in row.timers.all()] == [None] * 5


def test_a_strict_machine_raises_for_a_caller_and_not_for_a_stale_timer(start, timer_clock):
    class Door(StateMachine):
        ajar = State(initial=True)
        shut = State()
        close = ajar.to(shut)
        open = shut.to(ajar)

        def on_enter_ajar(self):
            self.send("close", delay=1000)

    row = start(Door)
    row.send("close")
    with pytest.raises(TransitionNotAllowed):
        row.send("close")
    assert [job.state for job in timer_clock.advance("1s")] == ["delivered"]


def test_a_callback_that_sends_to_its_own_row_joins_the_running_step(start):
    class Chain(StateChart):
        a = State(initial=True)
        b = State()
        c = State(final=True)
        go = a.to(b) | b.to(c)

        def on_enter_b(self):
            Run.objects.get(pk=self.model.pk).send("go")

    row = start(Chain)
    row.send("go")
    assert stored(row).active_states == {"c"}


def test_a_callback_may_update_save_or_delete_its_row(start):
    class Writer(StateChart):
        a = State(initial=True, enter=lambda model: model.save())
        write = a.to.itself(internal=True)
        remove = a.to.itself(internal=True, on=lambda model: model.delete())
        enable_self_transition_entries = False

        def on_write(self):
            Run.objects.update(note=F("source"))
            self.model.written = True

    row = start(Writer)
    row.send("write")
    assert (row.note, row.datamodel) == ("Writer", {"written": True})
    assert row.send("remove")
    assert not Run.objects.exists()


def test_methods_that_every_row_has_are_not_taken_for_callbacks(start):
    class Shadow(StateChart):
        a = State(initial=True)
        b = State(final=True)
        timer = a.to(b, cond="check", on="delete")

        def check(self):
            return True

        def delete(self):
            self.model.note = "the chart's own"

    row = start(Shadow)
    assert row.send("timer")
    assert stored(row).note == "the chart's own"


def test_in_state_finds_whole_ids_and_compound_states(start):
    body = """<state id="open"><state id="new"><transition event="go" target="New_1"/></state>
        <state id="New_1"/></state>"""
    first, second = start(body), start(body)
    second.send("go")
    found = {
        ids: set(Run.objects.in_state(*ids.split()))
        for ids in ["new", "open", "NEW", "New%", "new New_1"]
    }
    assert list(found.values()) == [{first}, {first, second}, set(), set(), {first, second}]
    Checkout.objects.create()
    assert Checkout.objects.filter(amount=0).in_state(CheckoutChart.paying).count() == 1


def test_a_row_from_bulk_create_starts_at_its_first_save_or_send():
    first, second = Checkout.objects.bulk_create([Checkout(), Checkout()])
    stale = stored(second)
    assert (first.active_states, first.datamodel, timers(first)) == (set(), {}, [])
    first.save()
    assert second.send("leave")
    stale.save()
    assert (first.active_states, stored(second).active_states) == ({"paying"}, {"browsing"})


def test_a_copy_of_a_row_starts_a_machine_of_its_own():
    row = Checkout.objects.create()
    row.send("pay")
    row.pk = None
    row.save()
    assert (row.active_states, timers(row)) == ({"paying"}, [(1, "payment", "scheduled")])


def test_a_reused_primary_key_loses_no_timer_and_inherits_none():
    Checkout.objects.create(pk=7).delete()
    row = Checkout.objects.create(pk=7)
    assert timers(row) == [(1, "payment", "cancelled"), (2, "payment", "scheduled")]


def test_a_fixture_restores_the_machine_and_arms_nothing():
    row = Checkout.objects.create()
    row.send("leave")
    dump = serializers.serialize("json", [row])
    Checkout.objects.all().delete()
    next(serializers.deserialize("json", dump)).save()
    assert (stored(row).active_states, len(timers(row))) == ({"browsing"}, 1)


@pytest.mark.django_db(databases=["default", "other"])
def test_a_row_on_another_database_keeps_its_timers_beside_it():
    row = Checkout.objects.using("other").create()
    row.send("leave")
    assert stored(row).active_states == {"browsing"}
    assert [job.state for job in TimerJob.objects.using("other")] == ["cancelled"]
    assert not TimerJob.objects.exists()


def test_timer_delivery_names_the_alias_of_the_timers(monkeypatch):
    monkeypatch.setattr(Checkout, "timer_delivery", "script")
    assert Checkout.objects.create().timers.all().get().delivery == "script"


VERSION_1 = (
    'v1:[["dict","progress",["dict","sends",4,"ids",0,"had_event",true],'
    '"history",["dict","h",["list","b"]],'
    '"variables",["dict","model",["dict","x",["list",["tuple","tuple",1]],"y",["tuple","same",3],'
    '"name",["tuple","event","go"],"data",["tuple","fields",["dict","n",2]]]],"deleted",["dict"]]]'
)
WITH_HISTORY = """<state id="out"><transition event="back" target="h"/>
    <onexit><send event="t" delay="1s"/></onexit></state>
    <state id="in"><history id="h"/><state id="a"/><state id="b"/></state>"""


def test_format_version_1_opens(start):
    row = start(WITH_HISTORY)
    Run.objects.update(chart_data=VERSION_1)
    row.send("back")
    variables = row.datamodel
    assert (row.active_states, timers(row)) == ({"in", "b"}, [(5, "_send.5", "scheduled")])
    assert (variables["x"], variables["name"], variables["data"].n) == ([(1,)], "go", 2)
    assert variables["y"] is variables["x"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"chart_data": "v4:[]"}, "starts with 'v4:.*upgrade"),
        ({"chart_data": VERSION_1[:40]}, "is damaged"),
        ({"chart_data": VERSION_1.replace('"b"', '"old"')}, "remembers, the state 'old'"),
        ({"chart_states": "in"}, "'in' has a parent or children that are missing"),
        ({"chart_states": "a"}, "'a' has a parent or children that are missing"),
    ],
)
def test_a_row_that_does_not_fit_is_refused_by_name(changes, message, start):
    row = start(WITH_HISTORY)
    Run.objects.update(**changes)
    with pytest.raises(ChartError, match=f"{row.timer_scope}.*{message}"):
        row.send("back")


def test_any_text_can_be_kept_in_a_variable(start):
    row = start(
        """<datamodel><data id="x"/></datamodel><state id="a">
        <transition event="set"><assign location="x" expr="_event.data"/></transition></state>"""
    )
    row.send("set", text := "nul\0 lone\ud800 \\ud800 é😀'\"")
    assert stored(row).datamodel == {"x": text}


def test_the_columns_are_plain_text_to_migrations_and_the_checks_pass():
    assert Checkout._meta.get_field("chart_data").deconstruct()[1] == "django.db.models.TextField"
    assert Checkout.check() == Run.check() == []


def test_none_of_the_librarys_own_attributes_is_stored(timer_clock):
    assert Checkout.objects.create().chart_data == (
        'v3:[["dict","progress",["dict","sends",1,"ids",0],"history",["dict"],'
        '"variables",["dict","model",["dict"],"machine",["dict"]],"deleted",["dict"],'
        f'"since",{int(timezone.now().timestamp())}]]'
    )


def test_subclasses_of_containers_come_back_plain_and_disturb_no_other_variable(start):
    class Keeping(StateChart):
        a = State(initial=True)
        go = a.to.itself(internal=True)

        def __init__(self, model):
            super().__init__(model)
            if not model.chart_status:
                model.ordered = OrderedDict(pair=("same", 0))
                model.point = namedtuple("Point", "x y")("tuple", 1)
                model.first = model.second = [1]

    row = start(Keeping)
    row.send("go")
    kept = row.datamodel
    assert kept == {
        "ordered": {"pair": ("same", 0)},
        "point": ("tuple", 1),
        "first": [1],
        "second": [1],
    }
    assert kept["first"] is kept["second"]
