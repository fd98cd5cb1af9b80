from datetime import timedelta

import pytest
from django.db import transaction
from django_fsm import ConcurrentTransition
from django_fsm.signals import pre_transition

from tests.apps.fsm.models import Invoice
from tests.apps.fsm_billing.models import Sensor
from tests.support.timers import fire, fresh, in_thread, together, wait_for_lock_waiter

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
