from datetime import timedelta

import pytest
from django.db import transaction
from django.utils import timezone
from django_fsm import ConcurrentTransition
from django_fsm.signals import pre_transition

from statichart_timers.models import TimerJob
from tests.apps.fsm.models import Charge, Invoice
from tests.apps.fsm_billing.models import Concert, Payment, Seat, Sensor
from tests.support.timers import fire, fresh, in_thread, together, wait_for_lock_waiter
from tests.support.waiting import wait_until

from .rows import pending, receiving, stored

pytestmark = pytest.mark.django_db(transaction=True)


def due_invoice():
    invoice = Invoice.objects.create()
    invoice.timers.all().make_due()
    return invoice, invoice.timers.all().get()


def pay(invoice):
    invoice.pay()
    try:
        invoice.save()
    except ConcurrentTransition:
        return False
    return True


def test_a_payment_in_the_instant_of_its_timeout_makes_exactly_one_transition():
    for _ in range(15):
        invoice, job = due_invoice()
        paid, _ = together(2, lambda index, row=invoice: fire() if index else pay(row))
        assert stored(invoice).note == ("paid;" if paid else "overdue;")
        assert (fresh(job).state == "delivered") != paid
        assert list(pending(invoice)) == ([] if paid else ["write_off"])


@pytest.mark.postgresql
def test_a_payment_that_waits_for_a_running_timeout_is_refused():
    invoice, _ = due_invoice()
    payments = []

    def pay_meanwhile(name, **_):
        if name == "mark_overdue":
            payments.append(in_thread(pay, invoice))
            wait_for_lock_waiter()

    with receiving(pre_transition, pay_meanwhile, Invoice):
        fire()
    assert payments[0].result(30) is False
    assert stored(invoice).note == "overdue;"


@pytest.mark.postgresql
@pytest.mark.parametrize("steps", ["pay save", "dispute save send save", "dispute send save"])
def test_a_claimed_timer_is_discarded_if_its_state_is_left_first(steps):
    invoice, job = due_invoice()
    with transaction.atomic():
        Invoice.objects.select_for_update().get()
        firing = in_thread(fire)
        wait_for_lock_waiter()
        assert fresh(job).state == "executing"
        for step in steps.split():
            getattr(invoice, step)()
    firing.result(30)
    assert (fresh(job).discard_status, stored(invoice).state) == ("superseded", invoice.state)
    new_visit = [each.due_at - each.created_at for each in invoice.timers.all().pending()]
    assert new_visit == ([timedelta(days=30)] if invoice.state == "sent" else [])


def test_a_timeout_outlives_the_cluster_that_ran_when_it_was_armed(start_cluster):
    first = start_cluster()
    charge = Charge.objects.create(delay="1h")
    job = charge.timers.all().get()
    first.kill()
    start_cluster()
    assert fresh(job).due_at == job.due_at

    # Most of the hour has gone by.
    due = job.due_at - timedelta(minutes=59, seconds=59)
    TimerJob.objects.update(due_at=due, run_at=due)
    wait_until(lambda: stored(charge).state == "paid")
    assert (TimerJob.objects.get().state, fresh(job).attempts) == ("delivered", 1)
    assert fresh(job).finished_at >= due


@pytest.mark.postgresql
def test_a_save_that_waits_for_a_running_occurrence_ends_the_series():
    sensor, saves = Sensor.objects.create(), []
    sensor.timers.all().make_due()
    sensor.switch_off()

    def save_meanwhile(**_):
        saves.append(in_thread(lambda: sensor.save(update_fields=["state"])))
        wait_for_lock_waiter()

    with receiving(pre_transition, save_meanwhile, Sensor):
        fire()
    saves[0].result(30)
    assert (stored(sensor).state, stored(sensor).log, pending(sensor)) == ("off", "work;", {})


def test_a_cluster_repeats_a_transition_and_runs_a_failure_handler(start_cluster):
    seat = Seat.objects.create(concert=Concert.objects.create(starts_at=timezone.now()))
    sensor = Sensor.objects.create(state="fast")
    payment = Payment.objects.create(log="declined;")
    payment.timers.all().make_due()
    start_cluster()
    wait_until(lambda: not TimerJob.objects.filter(finished_at=None).exclude(event="close"))
    assert (stored(seat).log, stored(sensor).log) == ("work;", "work;" * 3)
    assert stored(payment).log == "declined;charge: CardDeclined after 1;"
    due = [job.due_at for job in sensor.timers.all().order_by("pk")]
    assert due[2] - due[1] == due[1] - due[0] == timedelta(milliseconds=200)
