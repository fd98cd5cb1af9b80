"""On PostgreSQL, no migration keeps a large table locked for as long as it takes to read it."""

import re
from contextlib import contextmanager

import pytest
from django.db import OperationalError, connection, transaction

from tests.release.schema import migrate
from tests.release.stored_rows import insert, load
from tests.support.sql import sql
from tests.support.timers import in_thread, wait_for_lock_waiter

pytestmark = [pytest.mark.postgresql, pytest.mark.django_db(transaction=True)]

#: What PostgreSQL makes only by reading or writing a whole table, and how to have it done without
#: blocking writers. Each query takes the ids of the tables.
SLOW_WORK = {
    "rewrites a table": ("SELECT relfilenode FROM pg_class WHERE oid = ANY(%s)", None),
    "builds an index": (
        "SELECT relfilenode FROM pg_index JOIN pg_class ON oid = indexrelid "
        "WHERE indrelid = ANY(%s)",
        "INDEX CONCURRENTLY",
    ),
    "checks a constraint": (
        "SELECT oid FROM pg_constraint "
        "WHERE contype IN ('c', 'f') AND convalidated AND conrelid = ANY(%s)",
        "VALIDATE CONSTRAINT",
    ),
}


@contextmanager
def blocking_work(tables):
    """Collect what each statement does that would stop the site, by asking the catalog."""
    found = []
    ids = [oid for (oid,) in sql("SELECT oid FROM pg_class WHERE relname = ANY(%s)", tables)]
    assert len(ids) == len(tables)

    def look():
        # On psycopg's own connection, which does not come back to `watch`.
        return {
            work: set(connection.connection.execute(query, [ids]))
            for work, (query, _) in SLOW_WORK.items()
        }

    def watch(execute, statement, *arguments):
        result = execute(statement, *arguments)
        for work, now in look().items():
            harmless = SLOW_WORK[work][1]
            if now - seen[work] and not (harmless and re.search(harmless, statement, re.I)):
                found.append((work, statement))
            seen[work] = now
        return result

    seen = look()
    with connection.execute_wrapper(watch):
        yield found
    assert look() == seen


def invalid_indexes():
    return sql("SELECT indexrelid::regclass FROM pg_index WHERE NOT indisvalid")


def test_the_migrations_since_1_0_0_rewrite_no_table_and_build_indexes_concurrently(migrating):
    stored = load("1.0.0")
    tables = [table for table in stored["tables"] if table.startswith("statichart_timers_")]
    migrate("zero")
    migrate(stored["migration"])
    insert(stored["tables"])
    with blocking_work(tables) as found:
        migrate()
    assert found == []
    assert invalid_indexes() == []


def test_a_migration_that_waits_for_a_slow_delivery_does_not_stall_callers(migrating):
    def call_as_1_0_0_does():
        sql("SET lock_timeout = '20s'")
        sql("SELECT statichart_timers_cancel('s', 't', NULL, NULL)")

    migrate("0001")
    with transaction.atomic():
        sql("SELECT FROM statichart_timers_timerjob FOR KEY SHARE")  # a delivery's lock
        migration = in_thread(migrate)
        for _ in range(2):
            wait_for_lock_waiter()
            in_thread(call_as_1_0_0_does).result(60)
        assert not migration.done()
    migration.result(120)


def test_an_index_that_was_left_half_built_is_built_again(migrating):
    migrate("0002")
    with transaction.atomic():
        sql("UPDATE statichart_timers_timerjob SET attempts = 0")  # a build waits for any writer
        migration = in_thread(migrate)
        wait_for_lock_waiter()
        sql("SELECT pg_cancel_backend(pid) FROM pg_locks WHERE NOT granted")
        with pytest.raises(OperationalError, match="canceling statement"):
            migration.result(60)
    assert invalid_indexes() != []
    migrate()
    assert invalid_indexes() == []


@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        ("ALTER TABLE probe ADD b int NOT NULL DEFAULT 0", []),
        ("ALTER TABLE probe ADD b float DEFAULT random()", ["rewrites a table"]),
        ("ALTER TABLE probe ALTER a TYPE bigint", ["rewrites a table"]),
        ("CREATE INDEX CONCURRENTLY ON probe (a)", []),
        ("CREATE INDEX ON probe (a)", ["builds an index"]),
        ("ALTER TABLE probe ADD UNIQUE (a)", ["builds an index"]),
        ("ALTER TABLE probe ADD CHECK (a > 0) NOT VALID", []),
        ("ALTER TABLE probe ADD b int CHECK (b >= 0)", ["checks a constraint"]),
    ],
)
def test_blocking_work_is_noticed(statement, expected):
    sql("CREATE TABLE probe AS SELECT 1 AS a")
    try:
        with blocking_work(["probe"]) as found:
            sql(statement)
    finally:
        sql("DROP TABLE probe")
    assert [work for work, _ in found] == expected
