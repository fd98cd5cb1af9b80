"""Workflows of two tenants, whose rows have the same keys."""

from django.db import connection
from django_tenants.utils import schema_rename, tenant_context
from statemachine import State, StateChart

from statichart_timers import timer_function
from statichart_timers.contrib.statemachine import Child, Each, Undo
from statichart_timers.models import TimerJob
from statichart_timers.testing import TimerClock

from .customers.models import Sighting, note_schema
from .fixtures import new_tenant
from .shop.models import Ticket, TicketChart


@timer_function
def look(ticket, event):
    note_schema("function")


class Escalation(StateChart):
    looking = State(initial=True, invoke=look)
    delegated = State(invoke=Child(Ticket, fields={"pk": 2}))
    closed = State(final=True)

    done_invoke_looking = looking.to(delegated)
    done_invoke_delegated = delegated.to(closed)
    close = delegated.to(closed)


def states(tenant):
    with tenant_context(tenant):
        return list(Ticket.objects.order_by("pk").values_list("chart_states", flat=True))


def test_a_family_stays_in_its_schema_even_when_that_is_renamed(acme, monkeypatch):
    monkeypatch.setattr(Ticket, "get_chart", lambda row: Escalation if row.pk == 1 else TicketChart)
    other = new_tenant("first")
    with TimerClock() as clock:
        for tenant in acme, other:
            with tenant_context(tenant):
                Ticket.objects.create(pk=1)
        clock.advance("1m")
        assert sorted(Sighting.objects.values_list("actual", flat=True)) == ["acme", "first"]

        with tenant_context(acme):
            Ticket.objects.get(pk=1).send("close")
        assert (states(acme), states(other)) == (["closed", ""], ["delegated", "waiting"])

        schema_rename(other, "second")
        clock.advance("1h")
    assert states(other) == ["closed", "escalated"]
    assert not TimerJob.objects.failed()


@timer_function
def reserve(ticket, event):
    return f"{connection.schema_name} {event.data}"


@reserve.undo
def release(ticket, event, result):
    note_schema(result)


class Saga(StateChart):
    reserving = State(initial=True, invoke=Each(reserve, over=lambda ticket: [1, 2]))
    reserved = State()
    undoing = State(invoke=Undo())
    cancelled = State(final=True)

    done_invoke_reserving = reserving.to(reserved)
    cancel = reserved.to(undoing)
    done_invoke_undoing = undoing.to(cancelled)


def test_an_undo_takes_back_only_its_own_tenants_calls(acme, monkeypatch):
    monkeypatch.setattr(Ticket, "chart", Saga)
    other = new_tenant("before")
    with TimerClock() as clock:
        for tenant in acme, other:
            with tenant_context(tenant):
                Ticket.objects.create(pk=1)
        clock.advance("1m")
        schema_rename(other, "after")
        with tenant_context(other):
            Ticket.objects.get().send("cancel")
        clock.advance("1m")
    assert (states(acme), states(other)) == (["reserved"], ["cancelled"])
    undone = Sighting.objects.order_by("pk").values_list("what", "actual")
    assert list(undone) == [("before 2", "after"), ("before 1", "after")]
