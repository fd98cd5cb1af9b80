"""What the site's own code does. The tests run each function in a process of its own."""

import itertools
import json
import time
from datetime import timedelta
from unittest import mock

from django.conf import settings
from django.core.management import call_command
from django.db import transaction
from django.test import override_settings
from django.utils import timezone

from statichart_timers import SendDelayed
from statichart_timers.models import TimerJob
from tests.apps.release.models import Bill, Loan, Ticket
from tests.release.stored_rows import CONTEXT, EVERY_TYPE

from .models import CODE, Order, Promise

timers = TimerJob.objects
PAYLOAD = {"data": EVERY_TYPE, "caller_context": CONTEXT}
HOUR = 3_600_000


def schedule(scope, delay_ms=0, ordinal=1):
    effect = SendDelayed(event="tick", delay_ms=delay_ms, send_id="t", ordinal=ordinal, **PAYLOAD)
    return timers.schedule(scope, effect, delivery="plain")


def promise(kind, *jobs):
    for job in jobs:
        Promise.objects.create(
            job_id=job.pk, idempotency_key=job.idempotency_key, kind=kind, code=CODE
        )


def changed_settings(**changes):
    return override_settings(STATICHART_TIMERS=settings.STATICHART_TIMERS | changes)


def fire_staged(scope, **delivery):
    schedule(scope)
    plain = {"BACKEND": "host.deliveries.Staging", "BACKOFF": lambda _: timedelta(hours=1)}
    with changed_settings(DELIVERIES={"plain": plain | delivery}):
        call_command("timers_fire", scope=scope)


def store_every_state():
    """All but `executing`, for which a process has to die: see `die_while_firing`."""
    fire_staged("failed", MAX_ATTEMPTS=1)
    for scope in "delivered", "discarded", "retryable":
        fire_staged(scope)
    for scope in "scheduled", "available", "suspended", "cancelled":
        schedule(scope, HOUR)
    timers.filter(scope="available").make_due()
    timers.filter(scope="suspended").suspend()
    timers.cancel("cancelled", "t")
    with changed_settings(CODEC=None):
        timers.arm("armed", "tick", after="1h", delivery="plain", **PAYLOAD)

    Order.objects.create().timers.arm("expire", after="1h")
    Loan().save(caller_context=CONTEXT)
    park_a_ticket()
    Bill.objects.create()
    Bill.objects.create(state="overdue", void_at=timezone.now())


def die_while_firing(scope):
    # Only the release runs this. Its rescue would take back the timer of the last process to die.
    with mock.patch("statichart_timers._firing.upkeep.rescue"):
        fire_staged(scope)


def cancel_late():
    assert timers.cancel("late cancel", "t") == 0


def park_a_ticket():
    ticket = Ticket.objects.create()
    ticket.send("reply")
    ticket.send("park")
    return ticket


def arm_a_series():
    """Only today's code can."""
    Order.objects.create().timers.arm("expire", after="0s", every="1h")


def make_everything_due():
    assert timers.filter(scope="failed").retry() == 1
    assert timers.filter(scope="suspended").resume() == 1
    timers.all().make_due()


def report():
    """Print all that a program can read of the timers and their hosts, as one line of JSON."""
    fields = "scope state idempotency_key attempts created_at due_at run_at finished_at last_error"
    found = {
        "timers": {
            job.pk: {name: getattr(job, name) for name in fields.split()}
            | {"effect": repr((job.event, job.ordinal, job.effect.data, job.effect.caller_context))}
            | {"cancel_requested": job.cancel_requested()}
            for job in timers.all()
        },
        "orders": [order.expirations for order in Order.objects.all()],
        "loans": [[sorted(loan.active_states), loan.note] for loan in Loan.objects.all()],
        "tickets": [
            [sorted(ticket.active_states), ticket.datamodel["total"]]
            for ticket in Ticket.objects.all()
        ],
        "bills": [[bill.state, bill.reminders] for bill in Bill.objects.order_by("pk")],
    }
    print(json.dumps(found, default=str))


def keep_calling():
    """Use timers as a site's requests do, until the process is stopped."""
    for ordinal in itertools.count(1):
        for request in schedule_and_cancel, arm_an_order, start_machines:
            with transaction.atomic():
                request(ordinal)
            time.sleep(0.05)  # SQLite's write lock is not fair, so leave gaps for the others


def schedule_and_cancel(ordinal):
    promise("encrypted", schedule(CODE, 50, ordinal))
    with changed_settings(CODEC=None):
        promise("plain", schedule(f"{CODE} plain", 50, ordinal))
    # Old and new callers both store this one, and it still fires once.
    promise("replayed", schedule("both", 0, ordinal))
    schedule(f"{CODE} cancelled", 0, ordinal)
    assert timers.cancel(f"{CODE} cancelled", "t") == 1


def arm_an_order(_):
    order = Order.objects.create()
    order.timers.arm("expire", after="1h")
    promise("armed", order.timers.arm("expire", after="50ms"))
    # Old and new callers both push this one back.
    timers.arm("watchdog", "tick", after="1h", delivery="plain", **PAYLOAD)


def start_machines(_):
    loan = Loan()
    loan.save(caller_context=CONTEXT)
    hosts = {"class chart": loan, "SCXML chart": park_a_ticket(), "FSM": Bill.objects.create()}
    for kind, host in hosts.items():
        promise(kind, *host.timers.all().pending())
        host.timers.all().make_due()
