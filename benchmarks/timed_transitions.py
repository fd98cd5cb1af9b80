"""What do `bulk_create()`, `update()` and `bulk_update()` of a `TimedFSM` cost, beside `arm_many`?

    python -m benchmarks.timed_transitions [--rows 100000]

It starts a PostgreSQL of its own. Each call is also timed as Django makes it without timers, and
that time is taken off. It exits with 1 if what is left is over three times that of `arm_many`, or
if the memory that a call adds grew with the rows.
"""

import argparse
import sys
import time
from datetime import timedelta
from unittest.mock import patch

from django.db.models import F
from django.utils import timezone

from tests.support.sql import sql

from .changing import MOST_MEGABYTES, measure, own_database

MOST_TIMES_ARM_MANY = 3


def calls(rows):
    """Each call by name, in an order in which each leaves the rows that the next one needs."""
    from statichart_timers.models import TimerJob
    from tests.apps.fsm.models import Invoice, Trial

    sql("TRUNCATE statichart_timers_timerjob, fsm_invoice, fsm_trial CASCADE")
    invoices, soon = [Invoice() for _ in range(rows)], timezone.now() + timedelta(days=1)
    trials = [Trial(ends_at=soon + timedelta(seconds=number)) for number in range(rows)]
    yield "bulk_create, one delay", lambda: Invoice.objects.bulk_create(invoices, 2000)
    yield "bulk_create, a date each", lambda: Trial.objects.bulk_create(trials, 2000)
    sql("ANALYZE statichart_timers_timerjob, fsm_invoice, fsm_trial")
    yield "arm_many", lambda: TimerJob.objects.arm_many(Invoice.objects.all(), "nudge", after="1d")
    yield "update of the state", lambda: Invoice.objects.update(state="overdue")
    for trial in trials:
        trial.ends_at += timedelta(days=1)
    yield "bulk_update of the date", lambda: Trial.objects.bulk_update(trials, ["ends_at"], 500)
    yield "update of the date", lambda: Trial.objects.update(ends_at=F("ends_at") + timedelta(1))


def seconds(call):
    began = time.perf_counter()
    call()
    return time.perf_counter() - began


def added(figure, rows):
    """The figure of each call, less that of Django's own."""
    with patch("statichart_timers.contrib.fsm._bulk._has_timers", return_value=False):
        stock = {name: 0 if name == "arm_many" else figure(call) for name, call in calls(rows)}
    return {name: (figure(call) - stock[name], stock[name]) for name, call in calls(rows)}


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--rows", type=int, default=100_000)
    rows = parser.parse_args().rows
    with own_database():
        times = added(seconds, rows)
        memory = added(lambda call: measure(call)[1], rows)  # tracing it is slow
    print(
        f"{f'{rows:,} rows':26} {'Django s':>9} {'added s':>9} {'x arm_many':>11} {'added MB':>9}"
    )
    failed = False
    for name, (ours, stock) in times.items():
        ratio, megabytes = ours / times["arm_many"][0], memory[name][0]
        print(f"{name:26} {stock:9.1f} {ours:9.1f} {ratio:11.1f} {megabytes:9.1f}")
        failed |= ratio > MOST_TIMES_ARM_MANY or megabytes > MOST_MEGABYTES
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
