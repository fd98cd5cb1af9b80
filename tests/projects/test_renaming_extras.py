"""Renames carry series, failure steps and timer functions, which then fire."""

import pytest
from django.apps import apps
from django.db import connection
from django.db.migrations.state import ProjectState

from statichart_timers.models import TimerJob
from statichart_timers.operations import RenameTimerEvent, RenameTimerHost
from statichart_timers.testing import TimerClock
from tests.apps.core.models import Device
from tests.apps.plans.functions import nudge
from tests.apps.plans.models import Entry, Plan
from tests.apps.plans.timers import rebuild
from tests.support.timers import fire

from .migrating import stored

pytestmark = pytest.mark.django_db

TO_PLAN = RenameTimerHost("core.Device", "plans.Plan")


def apply(*operations):
    state = ProjectState.from_apps(apps)
    for operation in operations:
        operation.database_forwards("plans", connection.schema_editor(), state, state)


def entries(*fields):
    return list(Entry.objects.order_by("pk").values_list(*fields, flat=len(fields) == 1))


def test_a_series_goes_on_under_its_new_names_with_a_key_for_each_occurrence():
    plan = Plan.objects.create()
    with TimerClock() as clock:
        first = Device.objects.create(pk=plan.pk).timers.arm("offline", every="1h")
        apply(TO_PLAN, RenameTimerEvent("plan", "offline", "renew"))
        clock.advance("3h")
    assert entries("kind") == ["renew"] * 3
    assert entries("key")[0] == first.idempotency_key
    assert len(set(entries("key"))) == 3
    assert plan.timers.cancel("renew") == 1


def test_a_pending_failure_step_reaches_the_renamed_events_failure_handler():
    plan = Plan.objects.create().will(["decline"], on_failure=[["decline"]])
    plan.timers.arm("charge", after="0s")
    fire()
    step = TimerJob.objects.pending().get()
    plan.will()
    apply(RenameTimerEvent("plan", "charge", "charge once"))
    TimerJob.objects.all().make_due()
    fire()
    assert entries("kind", "key") == [("gave up", step.idempotency_key)]
    assert stored("event", "send_id") == [("charge once", "charge once")] * 2


def test_a_function_follows_its_row_and_keeps_its_name():
    plan = Plan.objects.create()
    device = Device.objects.create(pk=plan.pk)
    with TimerClock() as clock:
        nudge.arm(device, after="1h"), rebuild.arm(device.timer_scope, after="2h")
        rebuild.arm(device, after="1w")
        apply(TO_PLAN, RenameTimerEvent("plan", "rebuild", "other"))
        clock.advance("2h")
    assert entries("kind", "detail") == [("nudge", str(plan)), ("rebuild", device.timer_scope)]
    assert stored("event")[2] == "rebuild"
    assert rebuild.cancel(plan) == 1
