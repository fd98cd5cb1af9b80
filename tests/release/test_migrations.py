import re

import pytest
from django.db import connection, connections

from statichart_timers._store.postgresql.routines import source
from statichart_timers.models import TimerJob, TimerState
from tests.apps.plans.functions import nudge
from tests.support.sql import sql
from tests.support.timers import fire, fresh, scripted

from .schema import APP, migrate, routines

DEFINED = set(re.findall(r"CREATE FUNCTION (\w+)", source()))


def build_from_the_models(settings):
    """As a host's tests do under `--nomigrations`."""
    settings.MIGRATION_MODULES = {APP: None}
    migrate(run_syncdb=True)
    settings.MIGRATION_MODULES = {}
    migrate(fake=True)


@pytest.mark.parametrize("from_the_models", [False, True])
def test_the_app_can_be_removed_and_built_again(from_the_models, migrating, settings):
    migrate("zero")
    assert TimerJob._meta.db_table not in connection.introspection.table_names()
    if connection.vendor == "postgresql":
        assert routines() == []
    if from_the_models:
        build_from_the_models(settings)
    else:
        migrate()
    job = scripted()
    fire()
    assert fresh(job).state == "delivered"


@pytest.mark.postgresql
def test_migrate_installs_todays_routines_and_drops_any_others(db):
    installed, ids = routines(), "SELECT oid FROM pg_proc WHERE proname LIKE 'statichart%'"
    assert {name for name, _ in installed} == DEFINED
    before = sql(ids)
    migrate()
    assert sql(ids) == before  # untouched, so they keep their grants
    for change in (
        "CREATE FUNCTION statichart_timers_arm(int) RETURNS int LANGUAGE sql RETURN 1",
        "DROP FUNCTION statichart_timers_prune",
        "COMMENT ON FUNCTION statichart_timers_claim IS 'the checksum of another release'",
    ):
        before = sql(ids)
        sql(change)
        migrate()
        assert (routines(), sql(ids) != before) == (installed, True)


def test_migrating_back_and_forth_keeps_series_and_kinds(migrating):
    job = nudge.arm("key", every="1h")
    migrate("0003")
    migrate()
    assert (fresh(job).kind, fresh(job).rule) == ("function", job.rule)


@pytest.mark.once
def test_the_routines_call_only_each_other_and_spell_the_states_as_python_does():
    assert set(re.findall(r"(statichart_timers_\w+)\(", source())) == DEFINED
    assert set(re.findall(r"state\)? (?:=|<>) '(\w+)'", source())) <= {*TimerState.values}
    assert not re.findall(r"\$\w+", source())


@pytest.mark.slow
@pytest.mark.sqlite
@pytest.mark.django_db(transaction=True, databases=["default", "other"])
def test_the_migrations_pass_on_a_database_that_timers_do_not_support(monkeypatch):
    """A host may have such an alias beside ours, and no router to keep us off it."""
    other = connections["other"]

    class SchemaEditor(other.SchemaEditorClass):
        def create_model(self, model):
            super().create_model(model)
            # Only SQLite makes a table anew, under another name, to add a column.
            if model._meta.constraints and not model._meta.db_table.startswith("new__"):
                self.deferred_sql.append(None)  # as on MySQL, for a constraint with a condition

    monkeypatch.setattr(other, "vendor", "unsupported")
    monkeypatch.setattr(other, "SchemaEditorClass", SchemaEditor)
    migrate("zero", database="other")
    assert TimerJob._meta.db_table not in other.introspection.table_names()
    migrate(database="other", skip_checks=False)
    assert TimerJob._meta.db_table in other.introspection.table_names()
