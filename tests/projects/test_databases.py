"""A project's database, as Django creates it or as its administrator has locked it down."""

import sqlite3
from contextlib import closing

import pytest
from django.core.checks import run_checks
from django.db import DatabaseError, connection, connections, transaction

from statichart_timers.models import TimerJob
from tests.apps.plans.models import Plan
from tests.support.checks import check_messages
from tests.support.sql import sql
from tests.support.timers import together


def sqlite_settings(alias, path, **options):
    """Connect to a file, and return its journal mode, transaction mode and busy timeout."""
    other = type(connections[alias])({**connection.settings_dict, "NAME": path}, alias)
    other.settings_dict["OPTIONS"] = options
    with closing(other), other.cursor() as cursor:
        [journal] = cursor.execute("PRAGMA journal_mode").fetchone()
        [timeout] = cursor.execute("PRAGMA busy_timeout").fetchone()
        return journal, other.transaction_mode, timeout / 1000


@pytest.mark.sqlite
@pytest.mark.pairing
@pytest.mark.django_db(databases=["default", "other"])
class TestSQLite:
    def test_it_needs_no_options_and_outwaits_the_longest_delivery(self, tmp_path, settings):
        assert sqlite_settings("default", tmp_path / "a") == ("wal", "IMMEDIATE", 65)
        settings.STATICHART_TIMERS = {"DELIVERIES": {"slow": {"TIMEOUT": 300}}}
        assert sqlite_settings("default", tmp_path / "a")[2] == 305

    def test_what_the_project_has_set_stands(self, tmp_path):
        own = {"init_command": "PRAGMA journal_mode=DELETE", "transaction_mode": "DEFERRED"}
        found = sqlite_settings("default", tmp_path / "a", timeout=2, **own)
        assert found == ("delete", "DEFERRED", 2)

    def test_another_database_is_left_alone_unless_it_has_timers(self, tmp_path):
        assert sqlite_settings("other", tmp_path / "a") == ("delete", None, 5)
        with closing(sqlite3.connect(tmp_path / "a")) as file:
            file.execute("CREATE TABLE statichart_timers_timerjob (id)")
        assert sqlite_settings("other", tmp_path / "a") == ("wal", "IMMEDIATE", 65)

    def test_a_file_that_is_read_only_still_opens(self, tmp_path):
        with closing(sqlite3.connect(tmp_path / "a")) as file:
            file.execute("CREATE TABLE any (id)")
        assert sqlite_settings("default", f"file:{tmp_path}/a?mode=ro")[0] == "delete"


@pytest.mark.django_db(transaction=True)
def test_transactions_that_read_and_then_arm_do_not_lock_each_other_out():
    def read_and_arm(index):
        for number in range(10):
            with transaction.atomic():
                TimerJob.objects.count()
                TimerJob.objects.arm(f"{index}:{number}", "tick", after="1h")

    together(4, read_and_arm)
    assert TimerJob.objects.count() == 40


@pytest.mark.once
def test_a_model_apart_from_its_timers_is_an_error_that_can_be_silenced(settings):
    class Router:
        def db_for_write(self, model, **_):
            return "other" if model is Plan else None

    settings.DATABASE_ROUTERS = [Router()]
    [error] = check_messages()
    assert (error.id, error.obj, error.is_serious()) == ("statichart_timers.E504", Plan, True)
    settings.SILENCED_SYSTEM_CHECKS = [*settings.SILENCED_SYSTEM_CHECKS, error.id]
    assert check_messages() == []


@pytest.mark.postgresql
@pytest.mark.django_db
@pytest.mark.parametrize(
    "lockdown",
    [
        "REVOKE EXECUTE ON ALL FUNCTIONS IN SCHEMA public FROM PUBLIC",
        "ALTER FUNCTION statichart_timers_next_id OWNER TO locked",
        "REVOKE INSERT ON statichart_timers_timerjob FROM locked",
    ],
)
def test_the_check_names_the_grant_that_lets_a_role_arm(lockdown):
    def errors():
        found = run_checks(tags=["database"], databases=["default"])
        return [each for each in found if each.id == "statichart_timers.E007"]

    sql("CREATE ROLE locked; GRANT ALL ON ALL TABLES IN SCHEMA public TO locked")
    sql(f"{lockdown}; SET LOCAL ROLE locked")
    with pytest.raises(DatabaseError, match="permission denied"), transaction.atomic():
        TimerJob.objects.arm("any", "tick", after="1h")
    [error] = errors()
    sql(f"RESET ROLE; {error.hint.partition('run: ')[2]} SET LOCAL ROLE locked")
    assert errors() == []
    assert TimerJob.objects.arm("any", "tick", after="1h").state == "scheduled"
