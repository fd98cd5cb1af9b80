"""A chart's steps, in a table of each tenant's own and in one that they share."""

import pytest
from django.core.management import call_command
from django_tenants.utils import schema_rename, tenant_context

from statichart_timers._worker.upkeep import Upkeep
from statichart_timers.contrib.statemachine.models import StoredStep
from statichart_timers.testing import TimerClock

from .fixtures import new_tenant
from .shop.models import Ticket


def entered(tenant):
    with tenant_context(tenant):
        return [step.entered[0] for step in Ticket.objects.get().chart_steps()]


@pytest.mark.parametrize("is_shared", [False, True])
def test_each_tenant_has_its_own_steps_through_renames_and_pruning(
    is_shared, settings, monkeypatch
):
    monkeypatch.setattr(Ticket, "chart_history", "1d")
    monkeypatch.setattr("statichart_timers._worker.upkeep.PRUNE_FOR", 60)
    if is_shared:
        settings.TENANT_APPS = ["tests.tenants.shop"]
    first, second = new_tenant("first"), new_tenant("second")
    with TimerClock() as clock:
        with tenant_context(first):
            Ticket.objects.create().send("answer")
        with tenant_context(second):
            Ticket.objects.create()
        clock.advance("1h")
        assert StoredStep.objects.count() == (4 if is_shared else 0)

        schema_rename(first, "third")
        call_command("migrate_schemas", "shop", "0001", schema_name="second", verbosity=0)
        assert (entered(first), entered(second)) == (["waiting", "answered"], ["open", "escalated"])

        clock.advance("23h30m")
        Upkeep("default").run_if_due()
        assert (entered(first), entered(second)) == ([], ["escalated"])
