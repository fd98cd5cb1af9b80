import hashlib
import re

import pytest
from django.core.management import call_command
from django.db import connection, connections, transaction

from statichart_timers._core import states
from statichart_timers._core.limits import MAX_CALLER_ORDINAL
from statichart_timers.models import TimerJob, TimerState
from tests.support.processes import ROOT
from tests.support.sql import sql
from tests.support.timers import fire, fresh, scripted

from .schema import APP, migrate, routines

SQL = ROOT / "statichart_timers/_store/sql"
CURRENT = (SQL / "routines.sql").read_text()
#: The SHA-256 of each file that has been released. A release adds to this.
RELEASED = {
    "0001_initial.sql": "838605fb60f942b69d12c2c6f571c28b918f220bc9251b33d287f16c85f77b33",
    "0002_follow_ups.sql": "bddfb9d29543ccdf7a8607fa9d820a538e45fe101bdd37133e700b355476eafb",
}


def build_from_the_models(settings):
    """As a host's tests do under `--nomigrations`."""
    settings.MIGRATION_MODULES = {APP: None}
    call_command("migrate", run_syncdb=True, verbosity=0)
    settings.MIGRATION_MODULES = {}
    migrate(fake=True)


def defined_in(text):
    return set(re.findall(r"CREATE OR REPLACE FUNCTION (\w+)", text))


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
def test_a_fresh_an_upgraded_and_an_unmigrated_database_have_the_same_routines(migrating, settings):
    """tests/release/upgrade also compares them with a database that 1.0.0 itself has built."""
    migrate("zero")
    migrate()
    in_a_fresh_one = routines()
    assert {name for name, _ in in_a_fresh_one} >= defined_in(CURRENT) != set()

    migrate("0001")
    migrate()
    assert routines() == in_a_fresh_one

    migrate("zero")
    build_from_the_models(settings)
    assert routines() == in_a_fresh_one


@pytest.mark.postgresql
def test_the_routines_of_1_0_0_are_untouched_by_an_upgrade_and_by_its_reversal(migrating):
    migrate("zero")
    migrate("0001")
    released = routines()
    migrate()
    assert {*released} < {*routines()}
    migrate("0001")
    assert routines() == released


@pytest.mark.postgresql
def test_routines_sql_says_what_the_migrations_install(db):
    installed = routines()
    with transaction.atomic():
        sql(CURRENT)
        assert routines() == installed
    # Whatever else is installed is there for the workers of an earlier release.
    released = defined_in("".join((SQL / "migrations" / name).read_text() for name in RELEASED))
    assert {name for name, _ in installed} - defined_in(CURRENT) <= released
    assert set(re.findall(r"(statichart_timers_\w+)\(", CURRENT)) == defined_in(CURRENT)


@pytest.mark.once
@pytest.mark.parametrize("name", RELEASED)
def test_released_sql_never_changes(name):
    text = (SQL / "migrations" / name).read_text()
    assert hashlib.sha256(text.encode()).hexdigest() == RELEASED[name]


@pytest.mark.once
def test_the_routines_spell_the_states_and_the_highest_ordinal_as_python_does():
    lists = re.findall(r"state\)? (?:NOT )?IN \((.*?)\)", CURRENT)
    in_sql = {frozenset(re.findall(r"\w+", each)) for each in lists}
    in_python = {frozenset(value) for name, value in vars(states).items() if name.isupper()}
    # The states in which `suspended_at` counts. Only the stores need that set.
    assert in_sql - in_python <= {frozenset(["suspended", "executing"])}
    assert in_sql >= {frozenset(each) for each in (states.READY, states.PENDING, states.PRUNABLE)}
    assert set(re.findall(r"state\)? (?:=|<>) '(\w+)'", CURRENT)) <= {*TimerState.values}
    assert set(re.findall(r"\d{16,}", CURRENT)) == {str(MAX_CALLER_ORDINAL)}


@pytest.mark.slow
@pytest.mark.sqlite
@pytest.mark.django_db(transaction=True, databases=["default", "other"])
def test_the_migrations_pass_on_a_database_that_timers_do_not_support(monkeypatch):
    """A host may have such an alias beside ours, and no router to keep us off it."""
    other = connections["other"]

    class SchemaEditor(other.SchemaEditorClass):
        def create_model(self, model):
            super().create_model(model)
            if model._meta.constraints:
                self.deferred_sql.append(None)  # as on MySQL, for a constraint with a condition

    monkeypatch.setattr(other, "vendor", "unsupported")
    monkeypatch.setattr(other, "SchemaEditorClass", SchemaEditor)
    migrate("zero", database="other")
    assert TimerJob._meta.db_table not in other.introspection.table_names()
    migrate(database="other", skip_checks=False)
    assert TimerJob._meta.db_table in other.introspection.table_names()


def test_building_the_indexes_can_be_run_again_after_it_was_interrupted(migrating):
    def indexes():
        with connection.cursor() as cursor:
            return set(connection.introspection.get_constraints(cursor, TimerJob._meta.db_table))

    def interrupt(execute, statement, *arguments):
        result = execute(statement, *arguments)
        if statement.startswith("CREATE INDEX") and TimerJob._meta.db_table in statement:
            raise KeyboardInterrupt
        return result

    complete = indexes()
    migrate("0002")
    before = indexes()
    with pytest.raises(KeyboardInterrupt), connection.execute_wrapper(interrupt):
        migrate()
    assert before < indexes() < complete
    migrate()
    assert indexes() == complete
