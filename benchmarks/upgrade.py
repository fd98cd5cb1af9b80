"""How long does `migrate` take, from the schema of 1.1.0 with ten million timers?

    python -m benchmarks.upgrade [--rows 10000000]

It starts a PostgreSQL of its own, and needs about 1 GB of disk for each million rows.
"""

import argparse
import time

from django.core.management import call_command

from tests.release.stored_rows import insert, load
from tests.support.sql import sql

from .changing import own_database

APP = "statichart_timers"
TIMERS = "statichart_timers_timerjob"
#: Of this many timers, one is pending and the others have been delivered.
PENDING_ONE_IN = 2
#: Of this many, one has `extras`: it is a series, a function, a failure step or the like.
EXTRAS_ONE_IN = 10

# Copies of what 1.1.0 has stored, each in a scope of its own.
FILL = f"""
    WITH samples AS MATERIALIZED (
        SELECT *, extras IS NOT NULL AS has_extras,
            row_number() OVER kind - 1 AS place, count(*) OVER kind AS alike
        FROM {TIMERS} WHERE length(payload) < 200
        WINDOW kind AS (PARTITION BY extras IS NULL)
    ), wanted AS (
        SELECT n, n %% {EXTRAS_ONE_IN} = 0 AS has_extras,
            n / {EXTRAS_ONE_IN} %% {PENDING_ONE_IN} = 0 AS pending,
            now() + n * interval '1 second' AS due
        FROM generate_series(1, %s::int) AS n
    )
    INSERT INTO {TIMERS} (
        scope, ordinal, send_id, event, queue, delivery, state, created_at, due_at, run_at,
        finished_at, delay_ms, id_from_author, payload, extras)
    SELECT scope || n, ordinal, send_id, event, queue, delivery,
        CASE WHEN pending THEN 'scheduled' ELSE 'delivered' END, now(), due, due,
        CASE WHEN NOT pending THEN now() END, delay_ms, id_from_author, payload, extras
    FROM wanted
    JOIN (SELECT DISTINCT has_extras, alike FROM samples) AS sizes USING (has_extras)
    JOIN samples USING (has_extras, alike)
    WHERE place = n / {EXTRAS_ONE_IN} %% alike
"""


def fill(rows):
    """Take the database back to 1.1.0, and give it that many timers."""
    stored = load("1.1.0")
    call_command("migrate", APP, "zero", verbosity=0)
    call_command("migrate", APP, stored["migration"], verbosity=0)
    insert({TIMERS: stored["tables"][TIMERS]})
    [(last_sample,)] = sql(f"SELECT max(id) FROM {TIMERS}")
    sql(FILL, rows)
    sql(f"DELETE FROM {TIMERS} WHERE id <= %s", last_sample)
    sql(f"VACUUM ANALYZE {TIMERS}")


def megabytes():
    [(size,)] = sql("SELECT pg_total_relation_size(%s)", TIMERS)
    return size / 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--rows", type=int, default=10_000_000)
    rows = parser.parse_args().rows
    with own_database():
        fill(rows)
        sql("CHECKPOINT")
        before, began = megabytes(), time.perf_counter()
        call_command("migrate")
        seconds = time.perf_counter() - began
        print(f"migrate with {rows:,} timers, one in {EXTRAS_ONE_IN} with extras: {seconds:.1f} s")
        print(f"The table and its indexes: {before:,.0f} MB before, {megabytes():,.0f} MB after")


if __name__ == "__main__":
    main()
