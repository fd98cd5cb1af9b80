import pytest
from django.contrib.auth.models import User
from django.core.checks import run_checks
from django.core.management import call_command, execute_from_command_line
from django.test import Client
from django_tenants.utils import schema_rename, tenant_context

from statichart_timers import InvalidTimer
from statichart_timers.models import TimerJob
from tests.fsm.rows import insert_unseen
from tests.operating.pages import LIST, agree, ask, page_of, scopes, words
from tests.projects.checking import problems
from tests.projects.migrating import keys, stored
from tests.support.timers import fire, fresh

from .fixtures import arm_order, new_tenant, note_of, tenant_named
from .shop.models import Invoice, Order, Ticket
from .shop.timers import tidy


def test_a_tenants_row_has_no_scope_outside_a_tenant():
    with pytest.raises(InvalidTimer, match=r"inside tenant_context\(\)"):
        Order(pk=1).timers.arm("expire", after="1h")


def test_the_checks_want_the_timers_in_the_public_schema_alone(settings):
    def ids():
        return [each.id for each in run_checks(tags=["statichart_timers"])]

    assert ids() == []
    settings.TENANT_APPS = [*settings.TENANT_APPS, "statichart_timers"]
    assert ids() == ["statichart_timers.E401"]


def test_a_tenants_migration_changes_its_own_timers_and_rows_alone(acme, globex):
    def migrate(*target):
        call_command("migrate_schemas", *target, schema_name="acme", tenant=True, verbosity=0)

    def states():
        for tenant in acme, globex:
            with tenant_context(tenant):
                yield Ticket.objects.get().chart_states

    for tenant in acme, globex:
        with tenant_context(tenant):
            Ticket.objects.create().timers.all().delete()
        arm_order(tenant)
    before = stored("scope", "event"), keys()

    migrate("shop", "0001")
    try:
        assert stored("scope", "event") == [("tenant=acme/shop.basket:1", "lapse"), before[0][1]]
        assert (keys(), list(states())) == (before[1], ["open", "waiting"])
    finally:
        migrate()
    assert (stored("scope", "event"), keys()) == before


def test_a_renamed_schema_keeps_its_timers_and_their_keys():
    job = arm_order(tenant := new_tenant("before"), data="kept")
    schema_rename(tenant, "after")
    fire()
    assert (fresh(job).scope, keys()) == ("tenant=after/shop.order:1", [job.idempotency_key])
    assert note_of(tenant) == "kept in before.test;"


def test_timers_check_looks_into_every_schema(acme, globex):
    arm_order(dropped := new_tenant("dropped"), "unknown")
    dropped.delete(force_drop=True)
    for tenant in acme, globex:
        arm_order(tenant), arm_order(tenant, "unknown")
        with tenant_context(tenant):
            Ticket.objects.create(), Invoice.objects.create()
            tidy.arm("catalogue", every="1h"), tidy.arm(Order.objects.get(), after="1h")
    with tenant_context(globex):
        Ticket.objects.update(chart_states="open")
    TimerJob.objects.arm("shop.order:1", "expire", after="1h")

    assert problems() == [
        ("no_tenant", "shop.order", "", 1, "shop.order:1"),
        ("no_handler", "shop.order", "unknown", 2, "tenant=acme/shop.order:1"),
        ("no_state", "shop.ticket", "open", 1, "tenant=globex/shop.ticket:1"),
    ]
    with tenant_context(acme):
        assert problems() == [
            ("no_handler", "shop.order", "unknown", 1, "tenant=acme/shop.order:1")
        ]


def test_a_backfill_arms_each_tenants_rows(acme, globex):
    for tenant in acme, globex:
        with tenant_context(tenant):
            insert_unseen(Invoice, [Invoice(pk=1)])
    call_command("all_tenants_command", "timers_backfill", "shop", no_public=True)
    assert sorted(stored("scope")) == ["tenant=acme/shop.invoice:1", "tenant=globex/shop.invoice:1"]


def operator_of(tenant):
    client = Client(SERVER_NAME=f"{tenant}.test")
    client.force_login(User.objects.get_or_create(is_staff=True, is_superuser=True)[0])
    return client


def test_a_tenants_admin_shows_its_own_timers_alone(acme, globex):
    own, other = arm_order(acme), arm_order(globex, "secret")
    lookalike = arm_order(new_tenant("acme2"), "secret")
    public, client = operator_of(tenant_named("public")), operator_of(acme)

    assert scopes(client) == scopes(client, q="tenant=") == [own.scope]
    assert scopes(client, q=other.scope) == []
    for page in LIST, page_of(own), "/admin/shop/order/1/change/":
        assert "expire" in (text := words(client.get(page)))
        assert "secret" not in text
    assert client.get(page_of(other)).status_code in (302, 404)
    assert sorted(scopes(public)) == sorted(job.scope for job in (own, other, lookalike))


def test_a_tenants_admin_changes_its_own_timers_alone(acme, globex):
    jobs, client = [arm_order(acme), arm_order(globex)], operator_of(acme)
    agree(client, ask(client, "cancel", jobs, select_across=1))
    assert stored("state") == ["cancelled", "scheduled"]


def test_the_manuals_step_gives_a_cloned_tenant_its_timed_transitions(acme):
    with tenant_context(acme):
        Invoice.objects.create(pk=1)
    options = {"domain_domain": "copy.test", "domain_is_primary": True}
    call_command(
        "clone_tenant", clone_from="acme", clone_tenant_fields="yes", schema_name="copy", **options
    )
    execute_from_command_line(
        ["manage.py", "tenant_command", "timers_backfill", "--all", "--schema=copy"]
    )
    assert sorted(TimerJob.objects.pending().values_list("scope", flat=True)) == [
        "tenant=acme/shop.invoice:1",
        "tenant=copy/shop.invoice:1",
    ]
