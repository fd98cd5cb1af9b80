"""On PostgreSQL, no migration keeps a large table locked for as long as it takes to read it."""

import re
from contextlib import contextmanager

import pytest
from django.core.management import call_command
from django.db import connection

from tests.release.stored_rows import insert, load
from tests.support.sql import sql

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


def test_the_migrations_since_1_0_0_rewrite_no_table_and_build_indexes_concurrently():
    stored = load("1.0.0")
    tables = [table for table in stored["tables"] if table.startswith("statichart_timers_")]
    try:
        call_command("migrate", "statichart_timers", "zero", verbosity=0)
        call_command("migrate", "statichart_timers", stored["migration"], verbosity=0)
        insert(stored["tables"])
        with blocking_work(tables) as found:
            call_command("migrate", "statichart_timers", verbosity=0)
    finally:
        call_command("migrate", "statichart_timers", verbosity=0)
    assert found == []
    assert sql("SELECT indexrelid::regclass FROM pg_index WHERE NOT indisvalid") == []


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
