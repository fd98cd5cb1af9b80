"""Does every admin page, filter and search answer within a second, with a million timers?

    python -m benchmarks.admin [--rows 1000000]

It starts a PostgreSQL of its own, and exits with 1 if any answer took longer.
"""

import argparse
import io
import json
import os
import statistics
import sys
import time
import uuid
from functools import partial

import django
from django.core.management import call_command
from django.db import connection

from tests.support.servers import PostgreSQL

LIMIT = 1  # second
REPEATS = 3
LIST = "/admin/statichart_timers/timerjob/"
PURCHASES = "/admin/purchases/purchase/"

# The state of row n, and the seconds from now at which it is due. x runs from 0 to 1 with n.
SHAPES = {
    "ordinary": (
        """CASE WHEN x > 0.5 THEN 'scheduled' WHEN n %% 10 = 0 THEN 'cancelled'
            WHEN n %% 50 = 1 THEN 'discarded' ELSE 'delivered' END""",
        "(x - 0.5) * 14 * 86400",
    ),
    "backlog": ("'scheduled'", "(x - 1) * 3600"),
    "broken": ("CASE WHEN x < 0.5 THEN 'failed' ELSE 'retryable' END", "(x - 0.75) * 14400"),
}
# In every shape, the oldest rows hold a few of each state, and one scope has a tenth of all rows.
FILL = """
    INSERT INTO statichart_timers_timerjob (
        scope, ordinal, send_id, event, queue, delivery, timeout, state, attempts, last_error,
        created_at, due_at, run_at, attempted_at, finished_at, delay_ms, id_from_author, payload,
        kind)
    SELECT 'core.device:' || CASE WHEN n %% 10 = 5 AND state <> 'executing' THEN 1 ELSE n + 1 END,
        n, 'offline', 'offline', CASE WHEN n <= 100 THEN 'rare' ELSE 'timers' END,
        CASE WHEN n <= 100 THEN 'script' ELSE 'default' END, 60, state, tried::int,
        CASE WHEN state IN ('failed', 'retryable') THEN %(traceback)s || n ELSE '' END,
        least(due, now()) - interval '30 minutes', due, due,
        CASE WHEN tried THEN least(due, now()) END,
        CASE WHEN state IN ('delivered', 'discarded', 'cancelled', 'failed') THEN due END,
        0, true, %(payload)s, 'handler'
    FROM generate_series(1, %(rows)s::int) AS n,
        LATERAL (SELECT n::float8 / %(rows)s AS x) AS position,
        LATERAL (SELECT
            CASE WHEN n <= 90 THEN (%(states)s::text[])[n %% 9 + 1] ELSE {} END AS state,
            now() + {} * interval '1 second' AS due) AS timer,
        LATERAL (SELECT state NOT IN ('scheduled', 'suspended', 'cancelled') AS tried) AS attempt
"""
TRACEBACK = (
    "Traceback (most recent call last):\n"
    + '  File "shop/models.py", line 40, in expire\n    gateway.release(self)\n' * 6
    + "TimeoutError: no answer about order "
)


def fill(shape, rows):
    from statichart_timers.models import TimerJob, TimerState
    from tests.apps.core.models import Device

    Device.objects.get_or_create(pk=1)
    payload = TimerJob.objects.arm("any", "any", after="1h", data={"amount": 30}).payload
    values = {"rows": rows, "payload": payload, "traceback": TRACEBACK, "states": TimerState.values}
    with connection.cursor() as cursor:
        cursor.execute("TRUNCATE statichart_timers_timerjob RESTART IDENTITY")
        cursor.execute(FILL.format(*SHAPES[shape]), values)
        # No VACUUM: in a table that is being worked on, an index alone can answer nothing.
        cursor.execute("ANALYZE statichart_timers_timerjob")


def fill_workflows(rows):
    """A fifth as many purchases as timers. Half wait for a function, and 100 of those in vain."""
    from statichart_timers.models import TimerJob
    from tests.apps.purchases.models import Purchase

    fill("ordinary", rows - rows // 10)
    waiting, ended = Purchase.objects.create(), Purchase.objects.create()
    ended.send("cancel")
    job = waiting.timers.all().get()
    visit = job.scope.partition("#")[2]
    own = f"replace({{}}, '{visit}', left(md5(n::text), 16))"
    series = f"generate_series({ended.pk + 1}, {ended.pk + rows // 10})"
    _copy(waiting, series, id="n", chart_data=own.format("chart_data"))
    _copy(ended, series, id=f"n + {rows // 10}")
    scope = "'purchases.purchase:' || n || '#' || left(md5(n::text), 16)"
    _copy(job, series, id=f"n + {2 * rows}", scope=scope, send_id=own.format("send_id"))
    lost = TimerJob.objects.filter(kind="invocation").order_by("-pk")[: min(100, rows // 20)]
    TimerJob.objects.filter(pk__in=lost).cancel_pending()
    with connection.cursor() as cursor:
        cursor.execute("ANALYZE")
    assert Purchase.objects.stuck().count() == min(100, rows // 20)
    return Purchase.objects.stuck().first()


def _copy(row, series, **changed):
    """Once for each n."""
    table, columns = row._meta.db_table, [field.column for field in row._meta.concrete_fields]
    names = ", ".join(f'"{column}"' for column in columns)
    values = ", ".join(changed.get(column, f'"{column}"') for column in columns)
    with connection.cursor() as cursor:
        source = f"{table}, {series} AS n WHERE id = {row.pk}"
        cursor.execute(f"INSERT INTO {table} ({names}) SELECT {values} FROM {source}")


def workflow_requests(client, stuck):
    def get(path):
        assert client.get(path).status_code == 200, path

    def ask_to_retry():
        form = {"action": "retry_stuck", "index": 0, "select_across": 1, "_selected_action": 1}
        assert client.post(f"{PURCHASES}?chart_progress=stuck", form).status_code == 200

    queries = "", "?chart_state=charging", "?chart_progress=stuck"
    paths = [*queries, f"{stuck.pk}/change/", f"{stuck.pk}/chart/move/"]
    return {
        "the overview of timers": partial(get, LIST),
        "a search for a purchase": partial(get, f"{LIST}?q=purchase {stuck.pk}"),
        **{f"purchase/{path}": partial(get, PURCHASES + path) for path in paths},
        "confirmation of a retry": ask_to_retry,
    }


def requests(client):
    """Each thing to time, by name."""
    from statichart_timers.models import TimerJob, TimerState

    def get(path):
        assert client.get(path).status_code == 200, path

    def ask_about_all(action, query):
        form = {"action": action, "index": 0, "select_across": 1, "_selected_action": 1}
        assert client.post(f"{LIST}?{query}", form).status_code == 200

    last_page = min(200, TimerJob.objects.count() // 50)
    queries = [
        *("", f"p={last_page}", "o=5", "o=-5", f"o=-5&p={last_page}", "overdue=yes"),
        *(f"state={state}" for state in ("pending", *TimerState.values, "dismissed")),
        *(
            "queue=timers",
            "queue=rare",
            "queue=none",
            "queue=rare&p=2",
            "delivery=default",
            "delivery=script",
        ),
        *("q=core", "q=core.device:77", 'q="core.device:1"', "q=nothing"),
        *("q=77", "q=device 77", "q=core.device:7*", "q=offline", f"q={uuid.UUID(int=1)}"),
        *("event=offline", "event=none", "model=core.device", "error=KeyError"),
        "state=failed&event=offline&error=TimeoutError@models.py:expire",
        "state=failed&event=offline&error=TimeoutError@models.py:expire&message=0",
        *("state=scheduled&queue=rare&q=core", "overdue=yes&delivery=script"),
    ]
    paths = [f"{LIST}?{query}" for query in queries]
    paths += [f"{LIST}95/change/", f"{LIST}deliveries/", "/admin/core/device/1/change/"]
    return {
        **{path.removeprefix(LIST): partial(get, path) for path in paths},
        "confirmation": partial(ask_about_all, "cancel", "queue=rare"),
        "confirmation, with all selected": partial(ask_about_all, "resume", ""),
        "timers_status": partial(call_command, "timers_status", stdout=io.StringIO()),
    }


def measure(shape, rows, repeats=REPEATS):
    """The median seconds of each request, with the page rendered."""
    from django.contrib.auth.models import User
    from django.test import Client

    stuck = fill_workflows(rows) if shape == "workflows" else fill(shape, rows)
    client = Client(SERVER_NAME="localhost")
    client.force_login(User.objects.get_or_create(is_staff=True, is_superuser=True)[0])
    timed = workflow_requests(client, stuck) if stuck else requests(client)
    return {
        name: statistics.median(_seconds(request) for _ in range(repeats))
        for name, request in timed.items()
    }


def _seconds(request):
    began = time.perf_counter()
    request()
    return time.perf_counter() - began


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--rows", type=int, default=1_000_000)
    rows = parser.parse_args().rows
    with PostgreSQL(autovacuum="off") as server:
        database = {"ENGINE": "django.db.backends.postgresql", "NAME": "postgres", **server.address}
        overrides = {"DATABASES": {"default": database}, "ALLOWED_HOSTS": ["localhost"]}
        os.environ["DJANGO_SETTINGS_MODULE"] = "tests.settings"
        os.environ["TEST_SETTINGS"] = json.dumps(overrides)
        django.setup()
        call_command("migrate", "auth", verbosity=0)
        call_command("migrate", run_syncdb=True, verbosity=0)
        results = [measure(shape, rows) for shape in SHAPES]
        workflows = measure("workflows", rows)
        connection.close()
    print(f"{f'ms, with {rows:,} rows':40}", *(f"{shape:>9}" for shape in SHAPES))
    for name in results[0]:
        print(f"{name:40}", *(f"{result[name] * 1000:9.0f}" for result in results))
    print(f"With {rows // 5:,} workflows")
    for name, seconds in workflows.items():
        print(f"{name:40} {seconds * 1000:9.0f}")
    slowest = max(seconds for result in (*results, workflows) for seconds in result.values())
    print(f"The slowest took {slowest:.2f} s, and the limit is {LIMIT:g} s.")
    return int(slowest > LIMIT)


if __name__ == "__main__":
    sys.exit(main())
