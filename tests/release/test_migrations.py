import pytest
from django.core.management import call_command
from django.db import connection

from statichart_timers.models import TimerJob
from tests.support.sql import sql
from tests.support.timers import fire, fresh, scripted


@pytest.mark.parametrize("from_the_models", [False, True])
def test_the_app_can_be_removed_and_built_again(from_the_models, transactional_db, settings):
    """A host's tests may skip migrations, and build their tables from the models."""
    call_command("migrate", "statichart_timers", "zero", verbosity=0)
    assert TimerJob._meta.db_table not in connection.introspection.table_names()
    if connection.vendor == "postgresql":
        assert sql("SELECT proname FROM pg_proc WHERE proname LIKE 'statichart%'") == []
    settings.MIGRATION_MODULES = {"statichart_timers": None} if from_the_models else {}
    call_command("migrate", run_syncdb=True, verbosity=0)
    settings.MIGRATION_MODULES = {}
    call_command("migrate", "statichart_timers", fake=True, verbosity=0)
    job = scripted()
    fire()
    assert fresh(job).state == "delivered"
