"""Two tenants, made once. Django's flush knows one schema, so the tables are emptied here."""

import pytest
from django.core.management import call_command
from django.db import connection
from django_tenants.utils import tenant_context

from tests.support.sql import sql

from .customers.models import Customer
from .shop.models import Order

LASTING = ("public", "acme", "globex")


def new_tenant(name):
    tenant = Customer(schema_name=name)
    tenant.save(verbosity=0)
    tenant.domains.create(domain=f"{name}.test")
    return tenant


def tenant_named(name):
    return Customer.objects.filter(schema_name=name).first() or new_tenant(name)


def arm_order(tenant, event="expire", after="0s", **options):
    """Arm a timer of the tenant's order 1."""
    with tenant_context(tenant):
        return Order.objects.get_or_create(pk=1)[0].timers.arm(event, after=after, **options)


def note_of(tenant):
    with tenant_context(tenant):
        return Order.objects.get().note


@pytest.fixture(scope="session")
def django_db_setup(postgresql, django_db_blocker):
    connection.settings_dict.update(postgresql.address, NAME="postgres")
    with django_db_blocker.unblock():
        call_command("migrate_schemas", shared=True, run_syncdb=True, verbosity=0)


@pytest.fixture(autouse=True)
def emptied(django_db_setup, django_db_blocker):
    with django_db_blocker.unblock():
        yield
        connection.set_schema_to_public()
        for tenant in Customer.objects.exclude(schema_name__in=LASTING):
            tenant.delete(force_drop=True)
        tables = sql(
            "SELECT schemaname || '.' || tablename FROM pg_tables WHERE schemaname = ANY(%s) "
            "AND tablename ~ '^(shop_|statichart_timers_|customers_(plan|sighting))'",
            list(LASTING),
        )
        sql(f"TRUNCATE {', '.join(name for (name,) in tables)} RESTART IDENTITY")


@pytest.fixture
def acme(emptied):
    return tenant_named("acme")


@pytest.fixture
def globex(emptied):
    return tenant_named("globex")
