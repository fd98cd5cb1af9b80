"""`update()`, `bulk_update()` and `bulk_create()` arm and cancel as `save()` does."""

from datetime import timedelta

import pytest
from django.core.exceptions import FieldDoesNotExist
from django.db import transaction
from django.db.models import F, Max, Subquery
from django_fsm import ConcurrentTransition

from statichart_timers import InvalidTimer
from statichart_timers.contrib.fsm import _bulk
from statichart_timers.models import TimerJob
from tests.apps.fsm.models import (
    Booking,
    Charge,
    Coupon,
    Debt,
    Door,
    EnumGate,
    GiftCard,
    Invoice,
    InvoiceProxy,
    StrEnumGate,
    Trial,
)
from tests.apps.fsm_billing.models import Concert, Sensor
from tests.apps.fsm_libraries.models import SafeOffer
from tests.support.timers import in_thread, wait_for_lock_waiter

from .rows import pending, stored, update_unseen

pytestmark = [pytest.mark.django_db, pytest.mark.pairing]

DAY = timedelta(days=1)


def events():
    return sorted(TimerJob.objects.pending().values_list("event", flat=True))


def test_a_date_that_is_brought_forward_fires_at_the_new_time(timer_clock):
    trial = Trial.objects.create(ends_at=timer_clock.now() + 9 * DAY)
    assert Trial.objects.update(ends_at=F("ends_at") - 7 * DAY) == 1
    assert pending(trial) == {"end": timer_clock.now() + 2 * DAY}
    Trial.objects.update(ends_at=None)
    assert pending(trial) == {}


@pytest.mark.parametrize("manager", [Invoice.objects, Invoice._base_manager, InvoiceProxy.objects])
def test_only_the_rows_whose_state_changes_get_other_timers(timer_clock, manager):
    moved, left = Invoice.objects.create(note="a"), Invoice.objects.create()
    before = pending(left)
    timer_clock.advance("1d")
    assert manager.filter(state="sent", note="a").update(state="overdue") == 1
    assert manager.filter(note="").update(state="sent") == 1
    assert (pending(moved), pending(left)) == ({"write_off": timer_clock.now() + 60 * DAY}, before)


def test_it_works_under_the_models_own_manager_and_through_a_relation(timer_clock):
    Debt.objects.bulk_create([Debt()])
    assert events() == ["give_up", "retry", "warn"]
    Debt.objects.all().settle()
    concert = Concert.objects.create(starts_at=timer_clock.now() + 9 * DAY)
    seat = concert.seat_set.create()
    concert.seat_set.update(notice=4)
    assert (events(), pending(seat)) == (["remind"], {"remind": timer_clock.now() + 5 * DAY})


@pytest.mark.parametrize("model", [Invoice, Charge, Door, Sensor, EnumGate, StrEnumGate, SafeOffer])
def test_bulk_create_arms_what_create_arms(timer_clock, model):
    def timers(row):
        return sorted((j.event, j.due_at, j.effect.data, j.rule) for j in row.timers.all())

    [row] = model.objects.bulk_create(model() for _ in range(1))
    assert timers(row) == timers(model.objects.create()) != []
    row.save()
    assert model.objects.update(**{"state": F("state")} if model is not Door else {"light": 1}) == 2
    assert len(timer_clock.advance("0s")) == 0
    assert timers(row) == timers(model.objects.create())


def test_ignore_conflicts_arms_only_the_new_rows(timer_clock):
    old = Debt.objects.create(number=1)
    Booking.objects.create(room="a", night=1).timers.cancel("expire")
    before = pending(old)
    timer_clock.advance("1m")
    Debt.objects.bulk_create([Debt(number=1), Debt(number=2)], ignore_conflicts=True)
    Booking.objects.bulk_create([Booking(room="a", night=n) for n in (1, 2)], ignore_conflicts=True)
    Door.objects.bulk_create([Door()], ignore_conflicts=True)
    assert pending(old) == before
    assert (len(pending(Debt.objects.get(number=2))), len(pending(Door.objects.get()))) == (3, 2)
    assert [len(pending(each)) for each in Booking.objects.order_by("night")] == [0, 1]


def test_update_conflicts_follows_the_rows_that_it_changes(timer_clock):
    same, paid = Debt.objects.create(number=1), Debt.objects.create(number=2)
    before = pending(same)
    timer_clock.advance("1m")
    rows = [Debt(number=1), Debt(number=2, state="paid"), Debt(number=3)]
    Debt.objects.bulk_create(
        rows, update_conflicts=True, unique_fields=["number"], update_fields=["state"]
    )
    assert (pending(same), pending(paid), len(pending(rows[2]))) == (before, {}, 3)


def test_bulk_update_takes_each_instances_transition_and_leaves_it_fit_to_save(timer_clock):
    paid, resent, idle = rows = Invoice.objects.bulk_create(Invoice() for _ in range(3))
    before = pending(idle)
    timer_clock.advance("1d")
    paid.pay(), resent.send()
    assert Invoice.objects.bulk_update(rows, ["state"]) == 3
    expected = [{}, {"mark_overdue": timer_clock.now() + 30 * DAY}, before]
    assert [pending(each) for each in rows] == expected
    timer_clock.advance("1d")
    for each in rows:
        each.save()
    assert [pending(each) for each in rows] == expected


def test_a_stale_bulk_update_is_refused(timer_clock):
    invoice = Invoice.objects.create()
    timer_clock.advance("30d")
    Invoice.objects.bulk_update([invoice], ["note"])
    with pytest.raises(ConcurrentTransition):
        Invoice.objects.bulk_update([invoice], ["note", "state"])
    assert stored(invoice).state == "overdue"


def test_a_childs_timers_follow_an_update_through_its_parent():
    GiftCard.objects.create(), Coupon.objects.create()
    assert Coupon.objects.update(state="expired") == 2
    assert events() == []
    Coupon.objects.update(state="live")
    assert events() == ["expire", "expire"]


def test_rows_that_are_moved_from_a_renamed_state_keep_their_deadlines(timer_clock):
    invoice = Invoice.objects.create()
    before = pending(invoice)
    update_unseen(Invoice, state="issued")
    timer_clock.advance("9d")
    Invoice.objects.update(state="sent")
    assert pending(invoice) == before


@pytest.mark.django_db(transaction=True)
def test_it_is_all_or_nothing_and_names_the_row_that_cannot_be_armed():
    with pytest.raises(InvalidTimer, match=r"bare number.*fsm\.charge:"):
        Charge.objects.bulk_create([Charge(), Charge(delay="30")])
    assert (Charge.objects.count(), TimerJob.objects.count()) == (0, 0)
    with pytest.raises(FieldDoesNotExist):
        Charge.objects.update(state="paid", nothing=1)


def test_an_update_over_several_chunks_means_what_it_means_in_django(monkeypatch):
    monkeypatch.setattr(_bulk, "CHUNK", 2)
    Debt.objects.bulk_create(Debt(number=number) for number in range(7))
    owed = Debt.objects.filter(state="owed")
    highest = owed.values("state").annotate(highest=Max("number")).values("highest")
    assert Debt.objects.filter(number__lt=Subquery(highest)).update(state="paid") == 6
    assert (
        Debt.objects.filter(state="paid").distinct().order_by("-number").update(state="lost") == 6
    )
    assert events() == ["give_up", "retry", "warn"]


@pytest.mark.postgresql
def test_its_queries_do_not_grow_with_the_rows(django_assert_max_num_queries):
    with django_assert_max_num_queries(40):
        Invoice.objects.bulk_create(Invoice() for _ in range(200))
        Invoice.objects.update(state="overdue")
    with django_assert_max_num_queries(1):
        Invoice.objects.update(note="no timer depends on this")
    assert events() == ["write_off"] * 200


def test_a_model_gives_its_delivery_and_caller_context(monkeypatch):
    monkeypatch.setattr(Invoice, "timer_delivery", "script")
    monkeypatch.setattr(Invoice, "timer_caller_context", lambda self: self.note)
    Invoice.objects.bulk_create([Invoice(note="a"), Invoice(note="b")])
    jobs = TimerJob.objects.order_by("pk")
    assert [(job.delivery, job.effect.caller_context) for job in jobs] == [
        ("script", "a"),
        ("script", "b"),
    ]


@pytest.mark.django_db(databases=["default", "other"])
def test_rows_on_another_database_keep_their_timers_beside_them():
    Invoice.objects.using("other").bulk_create([Invoice()])
    assert [TimerJob.objects.using(alias).count() for alias in ("default", "other")] == [0, 1]


@pytest.mark.postgresql
@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize("chunk", [2, 2000])
def test_an_update_that_waits_for_a_row_checks_its_filter_again(monkeypatch, chunk):
    monkeypatch.setattr(_bulk, "CHUNK", chunk)
    first, *_ = Invoice.objects.bulk_create(Invoice() for _ in range(5))
    with transaction.atomic():
        first.pay()
        first.save()
        updating = in_thread(lambda: Invoice.objects.filter(state="sent").update(state="overdue"))
        wait_for_lock_waiter()
        late = [Invoice.objects.create() for _ in range(2)]
    assert updating.result(30) == 4
    assert [stored(each).state for each in (first, *late)] == ["paid", "sent", "sent"]
    assert events() == ["mark_overdue"] * 2 + ["write_off"] * 4
