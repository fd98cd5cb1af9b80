"""How long do a rename and `timers_check` take with a million timers, and in how much memory?

    python -m benchmarks.changing [--rows 1000000]

It starts a PostgreSQL of its own. It exits with 1 if a step's memory grew with the rows, or if
`timers_check` took more than seconds.
"""

import argparse
import io
import json
import os
import sys
import time
import tracemalloc
from contextlib import contextmanager

import django
from django.apps import apps
from django.core.management import CommandError, call_command
from django.db import connection
from django.db.migrations.state import ProjectState

from tests.support.servers import PostgreSQL
from tests.support.sql import sql

MOST_MEGABYTES = 20
MOST_SECONDS_TO_CHECK = 10
ROWS_PER_MACHINE = 10

# One timer in a thousand has an event that its model does not handle.
TIMERS = """
    INSERT INTO statichart_timers_timerjob (
        scope, ordinal, send_id, event, queue, delivery, created_at, due_at, run_at, delay_ms,
        id_from_author, payload, kind)
    SELECT 'core.device:' || n, 1, event, event, 'timers', 'default', now(), due, due, 0, true, %s,
        'handler'
    FROM generate_series(1, %s::int) AS n,
        LATERAL (SELECT CASE WHEN n %% 1000 = 1 THEN 'gone' ELSE 'offline' END AS event,
            now() + n * interval '1 second' AS due) AS timer
"""


def fill(rows):
    from statichart_timers.models import TimerJob
    from tests.apps.charts.models import Checkout

    machine = Checkout.objects.values("chart_states", "chart_status", "chart_data").get(
        pk=Checkout.objects.create().pk
    )
    payload = TimerJob.objects.arm("any", "any", after="1h", data={"amount": 30}).payload
    TimerJob.objects.all().delete()
    others = (Checkout() for _ in range(rows // ROWS_PER_MACHINE - 1))
    Checkout.objects.bulk_create(others, batch_size=2000)
    Checkout.objects.update(**machine)  # an insert stores no machine
    sql(TIMERS, payload, rows)
    sql("ANALYZE statichart_timers_timerjob, charts_checkout")


def check():
    """The count of each problem, by its name."""
    output = io.StringIO()
    try:
        call_command("timers_check", "--json", stdout=output)
    except CommandError:
        return {each["name"]: each["count"] for each in json.loads(output.getvalue())["problems"]}
    return {}


def steps():
    """Each thing to measure, by name. `RenameModel` runs the code of `RenameTimerHost`."""
    from statichart_timers import operations

    state = ProjectState.from_apps(apps)
    state.apps  # noqa: B018  (`migrate` has rendered the models before any operation runs)

    def applying(app_label, operation):
        def apply():
            with connection.schema_editor() as editor:
                operation.database_forwards(app_label, editor, state, state)

        return apply

    return {
        "timers_check": check,
        "RenameTimerEvent": applying(
            "core", operations.RenameTimerEvent("device", "offline", "unplugged")
        ),
        "RenameChartState": applying(
            "charts", operations.RenameChartState("checkout", "paying", "browsing")
        ),
        "RenameTimerHost": applying(
            "core", operations.RenameTimerHost("core.Device", "core.Token")
        ),
    }


def measure(step):
    """Its seconds, and the most megabytes that Python held for it."""
    tracemalloc.start()
    try:
        began = time.perf_counter()
        step()
        return time.perf_counter() - began, tracemalloc.get_traced_memory()[1] / 2**20
    finally:
        tracemalloc.stop()


@contextmanager
def own_database():
    """Start a PostgreSQL, and set Django up on it with the tests' apps."""
    with PostgreSQL(durable=True) as server:
        database = {"ENGINE": "django.db.backends.postgresql", "NAME": "postgres", **server.address}
        os.environ["DJANGO_SETTINGS_MODULE"] = "tests.settings"
        os.environ["TEST_SETTINGS"] = json.dumps({"DATABASES": {"default": database}})
        django.setup()
        call_command("migrate", "auth", verbosity=0)
        call_command("migrate", run_syncdb=True, verbosity=0)
        yield
        connection.close()


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--rows", type=int, default=1_000_000)
    rows = parser.parse_args().rows
    with own_database():
        fill(rows)
        results = {name: measure(step) for name, step in steps().items()}
    title = f"{rows:,} timers, {rows // ROWS_PER_MACHINE:,} machines"
    print(f"{title:40} {'seconds':>9} {'MB':>9}")
    for name, (seconds, megabytes) in results.items():
        print(f"{name:40} {seconds:9.1f} {megabytes:9.1f}")
    too_large = any(megabytes > MOST_MEGABYTES for _, megabytes in results.values())
    return int(too_large or results["timers_check"][0] > MOST_SECONDS_TO_CHECK)


if __name__ == "__main__":
    sys.exit(main())
