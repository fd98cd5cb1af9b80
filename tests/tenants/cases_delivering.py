import pytest
from django.db import connection
from django_q.models import OrmQ
from django_q.tasks import async_task
from django_tenants.utils import schema_context, schema_rename, tenant_context

from statichart_timers import DeliveryTimeout
from statichart_timers.models import TimerJob
from statichart_timers.schedules import Every
from statichart_timers.signals import timer_delivered, timer_failed
from statichart_timers.testing import TimerClock
from tests.projects.checking import problems
from tests.support.processes import Cluster
from tests.support.sql import sql
from tests.support.timers import fire, fresh, wait_for_state
from tests.support.waiting import wait_until

from .customers.models import Customer, Plan, Sighting, note_schema
from .fixtures import arm_order, new_tenant, note_of
from .shop.models import Invoice, Order, Ticket
from .shop.timers import alinger, linger, tidy

WAYS_TO_GO_WRONG = ["raises", "bad query", "slow query", "slow code", "wanders off"]


def sightings():
    return list(Sighting.objects.order_by("pk").values_list("what", "believed", "actual"))


def test_one_worker_serves_tenants_whose_rows_have_the_same_keys(acme, globex):
    for tenant in acme, globex:
        arm_order(tenant, data=tenant.schema_name)
        with tenant_context(tenant):
            invoice, ticket = Invoice.objects.create(pk=1), Ticket.objects.create(pk=1)
    with tenant_context(globex):  # which must not cancel acme's timers
        invoice.pay(), invoice.save(), ticket.send("answer")
    assert TimerJob.objects.pending().count() == 4
    TimerJob.objects.all().make_due()

    assert fire() == "Fired: 4 delivered.\n"

    for tenant, states in (acme, ("overdue", "escalated")), (globex, ("paid", "answered")):
        assert note_of(tenant) == f"{tenant} in {tenant}.test;"
        with tenant_context(tenant):
            assert (Invoice.objects.get().state, Ticket.objects.get().chart_states) == states


def test_a_delivery_that_goes_wrong_leaves_nothing_else_in_its_schema(acme, globex):
    """One worker takes them in turn: a failure, another tenant, and the public schema."""
    plan, failing = Plan.objects.create(), []
    for way in WAYS_TO_GO_WRONG:
        failing.append(arm_order(acme, "go wrong", data=way, send_id=way, delivery="hasty"))
    TimerJob.objects.all().suspend()

    with Cluster(q={"workers": 1}).ready():
        for job in failing:
            others = [arm_order(globex, "look", "1h"), plan.timers.arm("review", after="1h")]
            TimerJob.objects.filter(pk=job.pk).resume()
            wait_until(lambda job=job: fresh(job).attempts)
            TimerJob.objects.filter(pk__in=[each.pk for each in others]).make_due()
            wait_for_state(job, "failed")
            for other in others:
                wait_for_state(other, "delivered")
        async_task(note_schema, "task")
        wait_until(lambda: Sighting.objects.filter(what="task") and not OrmQ.objects.exists())

    expected = [("delivery", "globex"), ("callback", "globex"), ("review", "public")] * 5
    assert sorted(sightings()) == sorted((w, s, s) for w, s in [*expected, ("task", "public")])
    assert note_of(acme) == ""


@pytest.mark.parametrize("way", ["raises", "bad query", "wanders off"])
def test_the_same_tenants_next_delivery_is_in_its_schema_after_a_rollback(acme, way):
    failing = arm_order(acme, "go wrong", data=way)
    arm_order(acme, "look")
    fire()
    assert fresh(failing).state == "retryable"
    assert sightings() == [("delivery", "acme", "acme"), ("callback", "acme", "acme")]
    assert connection.schema_name == "public"


@pytest.mark.parametrize(("signal", "event"), [(timer_delivered, "expire"), (timer_failed, "none")])
def test_receivers_run_in_the_timers_schema(acme, signal, event):
    def receiver(**_):
        note_schema("receiver")

    arm_order(acme, event)
    signal.connect(receiver)
    try:
        fire()
    finally:
        signal.disconnect(receiver)
    assert sightings() == [("receiver", "acme", "acme")]


def test_a_shared_row_has_one_timer_whichever_tenant_arms_it(acme, globex):
    plan = Plan.objects.create()
    for tenant in acme, globex:
        with tenant_context(tenant):
            assert plan.timers.arm("review", after="0s").scope == "customers.plan:1"
    with tenant_context(acme):
        fire()
        assert connection.tenant is acme
    assert sightings() == [("review", "public", "public")]


def test_the_test_clock_delivers_each_timer_in_its_schema(acme, globex):
    with TimerClock() as clock, tenant_context(acme):
        arm_order(acme, after="1d", data="a"), arm_order(globex, after="2d", data="g")
        clock.advance("2d")
    assert (note_of(acme), note_of(globex)) == ("a in acme.test;", "g in globex.test;")


@pytest.mark.parametrize("with_schema", [False, True])
def test_a_deleted_tenants_timers_are_cancelled(acme, with_schema):
    tenant = new_tenant(f"deleted_{with_schema}".lower())
    job, other = arm_order(tenant, "look"), arm_order(acme)
    tenant.delete(force_drop=with_schema)
    fire()
    assert (fresh(job).state, fresh(other).state, sightings()) == ("cancelled", "delivered", [])


@pytest.mark.parametrize("row_follows", [False, True])
def test_a_schema_that_is_renamed_without_a_save_loses_no_timer(row_follows):
    job = arm_order(tenant := new_tenant("early"), data="kept")
    with tenant_context(tenant):
        tidy.arm("catalogue", after="0s")
    row = Customer.objects.filter(pk=tenant.pk)
    sql("ALTER SCHEMA early RENAME TO late")
    row.update(schema_name="late" if row_follows else "early")
    fire()
    assert (TimerJob.objects.filter(state="discarded").count(), sightings()) == (0, [])
    assert "use schema_rename()" in fresh(job).last_error
    assert {kind for kind, *_ in problems()} == {"no_tenant"}

    sql("ALTER SCHEMA late RENAME TO early")
    row.update(schema_name="early")
    schema_rename(tenant, "late")
    TimerJob.objects.all().make_due()
    fire()
    assert note_of(tenant) == "kept in early.test;"


def test_a_handler_can_enter_its_tenant_again(acme, monkeypatch):
    def look(row, event):
        tenant = connection.tenant
        with schema_context("public"), tenant:
            note_schema("inside")
        note_schema("after")

    monkeypatch.setattr(Order, "on_timer", look)
    arm_order(acme)
    fire()
    assert sightings() == [("inside", "acme", "acme"), ("after", "acme", "acme")]


def test_a_new_tenant_does_not_inherit_the_timers_of_a_dropped_one():
    job = arm_order(first := new_tenant("again"), data="old")
    sql("DROP SCHEMA again CASCADE; DELETE FROM customers_domain WHERE domain = 'again.test'")
    sql("DELETE FROM customers_customer WHERE id = %s", first.pk)
    arm_order(second := new_tenant("again"), send_id="another", data="new")
    fire()
    assert (fresh(job).state, note_of(second)) == ("discarded", "new in again.test;")


def test_a_schema_may_have_any_name_that_django_tenants_takes():
    job = arm_order(tenant := new_tenant("A/b:c é"), data="odd")
    assert job.scope == "tenant=A%2Fb%3Ac é/shop.order:1"
    fire()
    assert note_of(tenant) == "odd in A/b:c é.test;"


def test_a_timer_that_names_no_tenant_is_retried_and_says_why(acme):
    arm_order(acme, after="1h")
    job = TimerJob.objects.arm("shop.order:1", "expire", after="0s")
    with tenant_context(acme):
        fire()
    assert (fresh(job).state, note_of(acme)) == ("retryable", "")
    assert "names no tenant" in fresh(job).last_error


def test_a_timeout_that_strikes_as_a_delivery_leaves_its_schema_does_not_stay_in_it(
    acme, monkeypatch
):
    set_tenant, timeouts = connection.set_tenant, [DeliveryTimeout()]

    def set_tenant_or_time_out(tenant, *arguments):
        if (connection.schema_name, tenant.schema_name) == ("acme", "public") and timeouts:
            raise timeouts.pop()
        set_tenant(tenant, *arguments)

    job = arm_order(acme)
    monkeypatch.setattr("statichart_timers._worker.upkeep.pruners", [])  # they enter schemas too
    monkeypatch.setattr(connection, "set_tenant", set_tenant_or_time_out)
    fire()
    assert (fresh(job).state, connection.schema_name) == ("retryable", "public")


def test_series_failure_steps_and_functions_stay_in_their_schemas(acme, globex):
    for tenant in acme, globex:
        arm_order(tenant, "charge", every=Every("1s", times=2), delivery="hasty")
        with tenant_context(tenant):
            Order.objects.update(note=f"row of {tenant}")
            tidy.arm(Order.objects.get(), after="0s")
            tidy.arm("catalogue", after="0s")
            tidy.arm("broken", after="0s", data="fail")
    tidy.arm("catalogue", after="0s")

    with TimerClock(raise_errors=False) as clock:
        clock.advance("1d")

    expected = [("tidy catalogue", "public")]
    for schema in "acme", "globex":
        seen = "gave up", "gave up", f"tidy row of {schema}", "tidy catalogue", "tidy failed"
        expected += [(what, schema) for what in seen]
    assert sorted(sightings()) == sorted((what, schema, schema) for what, schema in expected)


def test_a_tenant_cancels_its_own_text_key_alone(acme, globex):
    for tenant in acme, globex:
        with tenant_context(tenant):
            tidy.arm("catalogue", after="1h")
    with tenant_context(acme):
        assert tidy.cancel("catalogue") == 1
    assert TimerJob.objects.pending().get().scope == "tenant=globex/function:tidy:catalogue"


def test_a_dropped_tenants_series_ends_and_its_functions_do_not_run():
    arm_order(tenant := new_tenant("ended"), "look", every="1h")
    with tenant_context(tenant):
        tidy.arm("catalogue", after="0s")
    tenant.delete(force_drop=True)
    fire()
    assert (list(TimerJob.objects.values_list("state", flat=True)), sightings()) == (
        ["cancelled", "cancelled"],
        [],
    )


def arm_three(tenant, event):
    with tenant_context(tenant):
        Order.objects.bulk_create(Order(pk=pk, note=f"{tenant}{pk}") for pk in (1, 2, 3))
        TimerJob.objects.arm_many(Order.objects.all(), event, after="0s", delivery="bulk")


def test_a_batch_handler_gets_one_tenants_rows_at_a_time(acme, globex):
    arm_three(acme, "sweep"), arm_three(globex, "sweep")
    with tenant_context(acme):
        assert TimerJob.objects.cancel_many(Order.objects.filter(pk=3), "sweep") == 1
    fire()
    seen = [(note, *schemas) for notes, *schemas in sightings() for note in notes.split()]
    assert sorted(seen) == [
        (f"{schema}{pk}", schema, schema)
        for schema, keys in [("acme", (1, 2)), ("globex", (1, 2, 3))]
        for pk in keys
    ]


def test_each_member_of_a_batch_runs_in_its_own_schema_after_others_have_failed(acme, globex):
    arm_three(acme, "go wrong"), arm_three(globex, "look")
    fire()
    assert sorted(sightings()) == [
        (what, "globex", "globex") for what in ("callback", "delivery") for _ in range(3)
    ]


def test_long_functions_that_run_side_by_side_each_stay_in_their_tenant(acme, globex):
    for key in range(1, 7):
        for tenant in acme, globex:
            with tenant_context(tenant):
                order = Order.objects.create(pk=key)
                for function in linger, alinger:
                    function.arm(order, after="0s", data=tenant.schema_name)
    assert fire() == "Fired: 24 delivered.\n"
    assert sorted(sightings()) == [("acme",) * 3] * 36 + [("globex",) * 3] * 36
    for job in TimerJob.objects.filter(runner="async"):
        assert job.result == (job.effect.data, job.scope)
