"""How fast does `timers_backfill` arm rows, and in how much memory?

    python -m benchmarks.backfill [--rows 50000]

It starts a PostgreSQL of its own. It exits with 1 if the memory grew with the rows.
"""

import argparse
import io
import json
import sys
import time
from datetime import timedelta

from django.core.management import call_command
from django.utils import timezone

from tests.support.sql import sql

from .changing import MOST_MEGABYTES, measure, own_database

#: What is measured, and the command's arguments for it.
CASES = {
    "one delay for all": ["fsm.Invoice"],
    "a delay from each row's date": ["fsm.Invoice", "--since-field=sent_at"],
    "each row's own date": ["fsm.Trial"],
}


def fill(rows):
    """Rows that have one timed transition each, and no timer."""
    from tests.apps.fsm.models import Invoice, Trial

    now = timezone.now()
    for model, field in [(Invoice, "sent_at"), (Trial, "ends_at")]:
        made = (model(**{field: now + timedelta(seconds=number)}) for number in range(rows))
        model.objects.bulk_create(made, batch_size=2000)
    sql("TRUNCATE statichart_timers_timerjob CASCADE")
    sql("ANALYZE fsm_invoice, fsm_trial")


def backfill(arguments):
    """How many timers it armed."""
    output = io.StringIO()
    call_command("timers_backfill", *arguments, "--json", stdout=output)
    return json.loads(output.getvalue())["armed"]


def run(arguments):
    """Timers a second, and the most megabytes. Tracing the memory is slow, so it runs twice."""
    sql("TRUNCATE statichart_timers_timerjob CASCADE")
    began = time.perf_counter()
    rate = backfill(arguments) / (time.perf_counter() - began)
    sql("TRUNCATE statichart_timers_timerjob CASCADE")
    return rate, measure(lambda: backfill(arguments))[1]


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--rows", type=int, default=50_000)
    rows = parser.parse_args().rows
    with own_database():
        fill(rows)
        results = {name: run(arguments) for name, arguments in CASES.items()}
    print(f"{f'timers_backfill, {rows:,} rows':40} {'timers/s':>9} {'MB':>9}")
    for name, (rate, megabytes) in results.items():
        print(f"{name:40} {rate:9,.0f} {megabytes:9.1f}")
    return int(any(megabytes > MOST_MEGABYTES for _, megabytes in results.values()))


if __name__ == "__main__":
    sys.exit(main())
