"""What the project's own code does. The tests call these functions in processes of their own."""

import json
import os
import signal
from dataclasses import astuple
from datetime import timedelta
from pathlib import Path

from django.apps import apps
from django.conf import settings
from django.core.management import call_command
from django.core.management.color import no_style
from django.db import connection
from django.test import override_settings

import statichart_timers
from statichart_timers import SendDelayed
from statichart_timers.models import TimerJob
from statichart_timers.testing import TimerClock
from tests.apps.release.models import Bill, Loan, Ticket
from tests.release.stored_rows import CONTEXT, EVERY_TYPE, START

from .models import Order

assert Path(statichart_timers.__file__).parents[1] == Path(os.environ["PYTHONPATH"])

timers = TimerJob.objects
PAYLOAD = {"data": EVERY_TYPE, "caller_context": CONTEXT}
HOUR = timedelta(hours=1)
HAS_1_1 = apps.is_installed("tests.apps.release_1_1")
OUR_APPS = ["host", "release", *(["release_1_1"] if HAS_1_1 else [])]


def install():
    call_command("makemigrations", *OUR_APPS, verbosity=0)
    call_command("migrate", verbosity=0)


def upgrade():
    call_command("migrate", skip_checks=False)
    call_command("makemigrations", *OUR_APPS, check_changes=True)  # the project's need no change


def schedule(scope, delay_ms=0):
    effect = SendDelayed(event="tick", delay_ms=delay_ms, send_id="t", ordinal=1, **PAYLOAD)
    return timers.schedule(scope, effect, delivery="plain")


def changed_settings(**changes):
    return override_settings(STATICHART_TIMERS=settings.STATICHART_TIMERS | changes)


def delivered_by(backend, **options):
    delivery = {"BACKEND": f"host.deliveries.{backend}", **options}
    return changed_settings(DELIVERIES={"default": delivery, "plain": delivery})


def store_everything():
    """At `START`, long ago. So whatever waits is overdue by the real clock."""
    if HAS_1_1:
        store_chains()
    # Earlier than the chains, so that none of their timers comes due.
    with TimerClock(START - 24 * HOUR, raise_errors=False) as clock:
        store_every_state(clock)
        if HAS_1_1:
            store_interrupted_chains(clock)
    with TimerClock(START):
        store_hosts()


def store_every_state(clock):
    with delivered_by("Staging", MAX_ATTEMPTS=1):
        schedule("failed")
        clock.advance("0s")
    with delivered_by("Staging"):
        for scope in "delivered", "discarded", "retryable":
            schedule(scope)
        clock.advance("0s")
    for scope in "executing", "late cancel":
        schedule(scope)
        die_while_firing(clock)
    assert timers.cancel("late cancel", "t") == 0


def store_hosts():
    for scope in "scheduled", "available", "suspended", "cancelled":
        schedule(scope, 3_600_000)
    timers.filter(scope="available").make_due()
    timers.filter(scope="suspended").suspend()
    timers.cancel("cancelled", "t")
    with changed_settings(CODEC=None):
        timers.arm("armed", "tick", after="1h", delivery="plain", **PAYLOAD)

    Order.objects.create().timers.arm("expire", after="1h")
    Loan().save(caller_context=CONTEXT)
    ticket = Ticket.objects.create()
    ticket.send("reply")
    ticket.send("park")
    Bill.objects.create()
    Bill.objects.create(state="overdue", void_at=START)


def store_chains():
    """Series, calendars, functions, failure steps, and workflows at each of their hand-overs."""
    from tests.release import store_chains

    class Settings:
        """Stands in for pytest's fixture, through which `store_waiting` turns encryption on."""

        def __setattr__(self, name, value):
            changed_settings(CODEC=value["CODEC"]).enable()

    with changed_settings(CODEC=None):
        store_chains.store_under_way()
        store_chains.store_waiting(Settings())


def store_interrupted_chains(clock):
    from tests.apps.release_1_1.models import Member, Purchase, greet

    Order.objects.create().timers.arm("expire", after="0s", every=three_times())
    die_while_firing(clock)
    greet.arm("another key", after="0s", data="hello")
    die_while_firing(clock)
    Purchase.objects.create(pk=8)
    die_while_firing(clock)
    schedule("first of a batch")
    schedule("second of a batch")
    die_while_firing(clock, BATCH=2)
    Member.objects.create(pk=11).timers.arm("charge", after="1h", data="11 EUR")
    with connection.cursor() as cursor:  # `greet` adds members, after those with given keys
        for statement in connection.ops.sequence_reset_sql(no_style(), [Member]):
            cursor.execute(statement)


def die_while_firing(clock, **options):
    """Leave what is due `executing`, as a worker does that is killed."""
    connection.close()
    if (worker := os.fork()) == 0:
        try:
            with delivered_by("Dying", **options):
                clock.advance("0s")
        finally:
            os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(worker, 0)[1]) == -signal.SIGKILL


def three_times():
    from statichart_timers.schedules import Every

    return Every("1h", times=3)


def arm_order(pk, **options):
    Order.objects.get_or_create(pk=pk)[0].timers.arm("expire", **options)


def release_what_is_held():
    assert timers.filter(scope="failed").retry() == 1
    timers.all().resume()


def let_a_month_pass():
    with TimerClock(raise_errors=False) as clock:
        clock.advance("30d")


def report():
    """Print all that a program can read of the timers and their hosts, as one line of JSON."""
    fields = "scope state idempotency_key attempts created_at due_at run_at finished_at last_error"
    fields += " event send_id queue delivery timeout discard_status"
    if HAS_1_1:
        fields += " rule calendar dismissed_at"
    found = {
        "timers": {
            job.pk: {name: getattr(job, name) for name in fields.split()}
            | {"effect": repr((job.effect.ordinal, job.effect.data, job.effect.caller_context))}
            | {"cancel_requested": job.cancel_requested()}
            | {"failure": HAS_1_1 and job.failure and astuple(job.failure)[:3]}  # as 1.1.0 has it
            for job in timers.all()
        },
        "orders": [order.expirations for order in Order.objects.order_by("pk")],
        "loans": [[sorted(loan.active_states), loan.note] for loan in Loan.objects.all()],
        "tickets": [
            [sorted(ticket.active_states), ticket.datamodel["total"]]
            for ticket in Ticket.objects.all()
        ],
        "bills": [[bill.state, bill.reminders] for bill in Bill.objects.order_by("pk")],
    }
    print(json.dumps(found | (hosts_of_1_1() if HAS_1_1 else {}), default=str))


def hosts_of_1_1():
    from tests.apps.release_1_1.models import Member, Parcel, Purchase, Review

    return {
        "notes": sorted(Member.objects.exclude(note="").values_list("note", flat=True)),
        "purchases": {
            row.pk: [
                *row.active_states,
                *(getattr(each, "error_type", each) for each in row.datamodel.get("kept", [])),
            ]
            for row in Purchase.objects.all()
        },
        "parcels": sorted({row.timer_status() for row in Parcel.objects.all()}),
        "reviews": [
            [*row.active_states, row.datamodel["stars"], row.datamodel["verdict"]]
            for row in Review.objects.all()
        ],
    }
