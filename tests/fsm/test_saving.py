import copy
import pickle
from datetime import timedelta

import pytest
from asgiref.sync import async_to_sync
from django.core import serializers
from django.db import transaction
from django.db.migrations.state import ModelState, ProjectState
from django.db.migrations.writer import MigrationWriter
from django.db.models import F
from django.db.models.signals import post_save
from django_fsm import ConcurrentTransition
from django_fsm.signals import post_transition
from hypothesis import given, settings
from hypothesis import strategies as st

from statichart_timers import InvalidTimer
from statichart_timers.models import TimerJob
from tests.apps.fsm.models import (
    Booking,
    Charge,
    Coupon,
    Debt,
    Door,
    Dunning,
    GiftCard,
    Invoice,
    InvoiceProxy,
    Lead,
    Stage,
    Trial,
)

from .rows import outcomes, pending, receiving, stored

pytestmark = pytest.mark.django_db

DAY = timedelta(days=1)


def test_creating_a_row_arms_its_initial_state(timer_clock):
    assert pending(Invoice.objects.create()) == {"mark_overdue": timer_clock.now() + 30 * DAY}


def test_a_state_without_a_timeout_arms_nothing():
    Invoice.objects.create(state="draft")
    assert not TimerJob.objects.exists()


def test_leaving_a_state_cancels_its_timers_when_the_row_is_saved():
    invoice = Invoice.objects.create()
    invoice.pay()
    assert list(pending(invoice)) == ["mark_overdue"]
    invoice.save()
    assert pending(invoice) == {}


def test_a_state_that_is_assigned_counts_like_a_transition():
    invoice = Invoice.objects.create()
    invoice.state = "overdue"
    invoice.save()
    assert list(pending(invoice)) == ["write_off"]


@pytest.mark.parametrize("steps", ["dispute save send save", "dispute send save", "send save"])
def test_entering_again_starts_afresh(timer_clock, steps):
    invoice = Invoice.objects.create()
    timer_clock.advance("20d")
    for step in steps.split():
        getattr(invoice, step)()
    afresh = {"mark_overdue": timer_clock.now() + 30 * DAY}
    assert pending(invoice) == afresh
    timer_clock.advance("1d")
    invoice.save()
    assert pending(invoice) == afresh


def test_loading_and_saving_ten_times_arms_nothing(timer_clock):
    invoice = Invoice.objects.create()
    before = list(TimerJob.objects.values())
    for _ in range(10):
        timer_clock.advance("1h")
        stored(invoice).save()
    assert list(TimerJob.objects.values()) == before


def test_a_transition_without_a_target_leaves_the_timers_running(timer_clock):
    dunning = Dunning.objects.create()
    before = pending(dunning)
    timer_clock.advance("1h")
    dunning.second()
    dunning.save()
    assert pending(dunning) == before


def test_timers_roll_back_with_the_save():
    invoice = Invoice.objects.create()
    with transaction.atomic():
        invoice.pay()
        invoice.save()
        Invoice.objects.create()
        transaction.set_rollback(True)
    assert outcomes(TimerJob.objects.all()) == [("mark_overdue", "scheduled")]


@pytest.mark.django_db(transaction=True)
def test_a_row_whose_timer_cannot_be_armed_is_not_saved():
    with pytest.raises(InvalidTimer, match="bare number"):
        Charge.objects.create(delay="30")
    assert not Charge.objects.exists()


def test_a_callable_gives_each_row_its_own_delay_or_none(timer_clock):
    assert pending(Charge.objects.create(delay="2 days")) == {
        "collect": timer_clock.now() + 2 * DAY
    }
    assert pending(Charge.objects.create(delay="")) == {}


def test_a_function_sees_the_fields_that_the_database_derives_from_the_state(timer_clock):
    created, changed = Debt.objects.create(state="graced"), stored(Debt.objects.create())
    changed.state = "graced"
    changed.save()
    due = {"end_grace": timer_clock.now() + timedelta(hours=5)}
    assert pending(created) == pending(changed) == due


@pytest.mark.parametrize("how", ["save", "update"])
@pytest.mark.parametrize(("state", "nudge"), [("paid", "cancelled"), ("disputed", "suspended")])
def test_a_suspended_timer_is_cancelled_when_its_row_has_ended(how, state, nudge):
    invoice = Invoice.objects.create()
    invoice.timers.arm("nudge", after="1d")
    invoice.timers.all().suspend()
    invoice.timers.arm("nudge", after="1d", send_id="survey")
    invoice.state = state
    invoice.save() if how == "save" else Invoice.objects.update(state=state)
    assert dict(invoice.timers.all().values_list("send_id", "state")) == {
        "mark_overdue": "cancelled",
        "nudge": nudge,
        "survey": "scheduled",
    }


def test_a_date_is_followed_as_saves_set_move_and_clear_it(timer_clock):
    trial, now = Trial.objects.create(), timer_clock.now()
    assert pending(trial) == {}
    for value, due in [(now + DAY, now + DAY), (F("ends_at") + DAY, now + 2 * DAY), (now, now)]:
        trial.ends_at = value
        trial.save()
        assert pending(trial) == {"end": due}
    trial.ends_at = None
    trial.save()
    assert pending(trial) == {}


def test_only_what_update_fields_writes_counts(timer_clock):
    trial = Trial.objects.create(ends_at=timer_clock.now() + DAY)
    before = pending(trial)
    trial.ends_at += DAY
    trial.save(update_fields=["state"])
    assert pending(trial) == before

    invoice = Invoice.objects.create()
    invoice.pay()
    invoice.save(update_fields=["note"])
    assert list(pending(invoice)) == ["mark_overdue"]
    invoice.save(update_fields=["state"])
    assert pending(invoice) == {}


def test_a_deferred_state_works_the_same():
    Invoice.objects.create()
    invoice = Invoice.objects.only("note").get()
    invoice.save()
    assert list(pending(invoice)) == ["mark_overdue"]
    invoice.pay()
    invoice.save()
    assert pending(invoice) == {}


@pytest.mark.parametrize("kept", [copy.copy, lambda row: pickle.loads(pickle.dumps(row))])
@pytest.mark.parametrize("step", ["pay", "clean"])
def test_a_stale_save_raises_instead_of_undoing_a_timer(timer_clock, step, kept):
    invoice = kept(Invoice.objects.create())
    timer_clock.advance("30d")
    getattr(invoice, step)()
    with pytest.raises(ConcurrentTransition, match=rf"invoice:{invoice.pk} .*'overdue'.*'sent'"):
        invoice.save()
    assert (stored(invoice).state, list(pending(invoice))) == ("overdue", ["write_off"])


def test_a_stale_instance_saves_other_fields_and_after_a_refresh_all(timer_clock):
    invoice = Invoice.objects.create()
    timer_clock.advance("30d")
    invoice.save(update_fields=["note"])
    invoice.refresh_from_db(fields=["note"])
    with pytest.raises(ConcurrentTransition):
        invoice.save()
    invoice.refresh_from_db()
    invoice.write_off()
    invoice.save()
    assert stored(invoice).state == "lost"


def test_a_stale_save_cannot_put_back_a_date_that_a_timer_has_moved(timer_clock):
    trial = Trial.objects.create(state="active", ends_at=timer_clock.now() + DAY)
    timer_clock.advance("1d")
    with pytest.raises(ConcurrentTransition, match="its ends_at is"):
        trial.save()
    assert timer_clock.advance("1d") == []
    trial.ends_at = timer_clock.now() + DAY  # on purpose
    trial.save()
    assert pending(trial) == {"renew": trial.ends_at}


def test_a_receiver_may_save_after_each_transition(timer_clock):
    with receiving(post_transition, lambda instance, **_: instance.save(), Invoice):
        invoice = Invoice.objects.create()
        timer_clock.advance("1d")
        invoice.send()
        assert pending(invoice) == {"mark_overdue": timer_clock.now() + 30 * DAY}
        assert outcomes(timer_clock.advance("30d")) == [("mark_overdue", "delivered")]
    assert pending(invoice) == {"write_off": timer_clock.now() + 60 * DAY}


def test_a_post_save_receiver_may_take_a_transition():
    def send_drafts(instance, **_):
        if instance.state == "draft":
            instance.send()
            instance.save()

    with receiving(post_save, send_drafts, Invoice):
        invoice = Invoice.objects.create(state="draft")
    assert list(pending(invoice)) == ["mark_overdue"]


def test_a_copied_row_gets_timers_of_its_own():
    invoice = Invoice.objects.create()
    invoice.pk = None
    invoice.save()
    assert [list(pending(each)) for each in Invoice.objects.all()] == [["mark_overdue"]] * 2


def test_a_fixture_arms_nothing():
    for row in serializers.deserialize("json", '[{"model": "fsm.invoice", "fields": {}}]'):
        row.save()
    assert (Invoice.objects.count(), TimerJob.objects.count()) == (1, 0)


def test_a_proxy_shares_the_timers_of_its_model():
    Invoice.objects.create()
    proxy = InvoiceProxy.objects.get()
    proxy.pay()
    proxy.save()
    assert outcomes(TimerJob.objects.all()) == [("mark_overdue", "cancelled")]


def test_a_child_has_one_timer_whichever_table_it_is_saved_through(timer_clock):
    card = GiftCard.objects.create()
    coupon = Coupon.objects.get()
    coupon.expire()
    coupon.save()
    assert [(job.scope, job.state) for job in TimerJob.objects.all()] == [
        (card.timer_scope, "cancelled")
    ]


def test_two_machines_in_one_row_keep_their_own_time(timer_clock):
    door = Door.objects.create()
    timer_clock.advance("30s")
    door.push()
    door.save()
    assert outcomes(timer_clock.advance("59s")) == []
    assert outcomes(timer_clock.advance("1s")) == [("shut", "delivered")]
    assert outcomes(timer_clock.advance("210s")) == [("switch_off", "delivered")]
    door.refresh_from_db()
    assert (door.position, door.light, pending(door)) == ("shut", Door.Light.OFF, {})
    door.save()


def test_states_may_be_rows_of_another_table(timer_clock):
    Stage.objects.bulk_create([Stage("warm"), Stage("cold")])
    lead = Lead.objects.create()
    timer_clock.advance("1d")
    assert stored(lead).stage_id == "cold"


def test_a_protected_state_from_an_abstract_model_is_timed(timer_clock):
    rows = [Coupon.objects.create(), Booking.objects.create(room="a:1", night=2)]
    timer_clock.advance("1h")
    assert [stored(row).state for row in rows] == ["expired", "expired"]


@pytest.mark.django_db(databases=["default", "other"])
def test_a_row_on_another_database_keeps_its_timers_beside_it():
    Invoice.objects.using("other").create()
    assert [TimerJob.objects.using(alias).count() for alias in ("default", "other")] == [0, 1]


def test_an_async_save_arms_too():
    invoice = Invoice()
    async_to_sync(invoice.asave)()
    assert list(pending(invoice)) == ["mark_overdue"]


def test_a_model_chooses_its_delivery_and_caller_context(monkeypatch):
    monkeypatch.setattr(Invoice, "timer_delivery", "script")
    monkeypatch.setattr(Invoice, "timer_caller_context", lambda self: {"tenant": 7})
    job = Invoice.objects.create().timers.all().get()
    assert (job.delivery, job.effect.caller_context) == ("script", {"tenant": 7})


def test_a_migration_names_the_mixin_in_public_and_its_saves_arm_nothing():
    model = ModelState.from_model(Invoice)
    assert "statichart_timers.contrib.fsm.TimedFSM," in MigrationWriter.serialize(model.bases)[0]
    project = ProjectState()
    project.add_model(model)
    project.apps.get_model("fsm.Invoice").objects.create()
    assert (Invoice.objects.count(), TimerJob.objects.count()) == (1, 0)


@settings(max_examples=25)
@given(st.lists(st.sampled_from(["dispute", "send", "save", "load", 11, 20]), max_size=12))
def test_any_history_times_out_thirty_days_into_the_last_saved_visit(timer_clock, steps):
    Invoice.objects.all().delete()
    invoice = Invoice.objects.create()
    due, moved = timer_clock.now() + 30 * DAY, False
    for step in steps:
        if isinstance(step, int):
            timer_clock.advance(step * DAY)
            if due and due <= timer_clock.now():
                assert stored(invoice).state == "overdue"
                return
        elif step == "load":
            invoice, moved = stored(invoice), False
        elif step == "save":
            invoice.save()
            if moved:
                due = timer_clock.now() + 30 * DAY if invoice.state == "sent" else None
            moved = False
        elif step == "send" or invoice.state == "sent":
            getattr(invoice, step)()
            moved = True
        assert pending(invoice) == ({"mark_overdue": due} if due else {})
