"""In how much memory does `schedule_many` store large payloads?

    python -m benchmarks.payloads [--timers 2000] [--kilobytes 70]

It starts a PostgreSQL of its own. It exits with 1 if the call held much more than the payloads.
"""

import argparse
import json
import os
import sys
import time
import tracemalloc

import django
from django.core.management import call_command
from django.db import connection

from tests.support.servers import PostgreSQL

#: The returned jobs hold the encoded payloads, so 1 is the least that is possible.
MOST_TIMES_THE_PAYLOADS = 1.25
#: What one statement may take besides, whatever the number of timers.
SPARE_MEGABYTES = 20


def measure(timers, kilobytes):
    """The call's seconds, and the most megabytes that Python held for it."""
    from statichart_timers import SendDelayed
    from statichart_timers.models import TimerJob

    effect = SendDelayed(event="e", delay_ms=0, send_id="e", ordinal=1, data="x" * kilobytes * 1000)
    tracemalloc.start()
    try:
        began = time.perf_counter()
        TimerJob.objects.schedule_many((f"scope {n}", effect) for n in range(timers))
        return time.perf_counter() - began, tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()


def allowed_megabytes(timers, kilobytes):
    return timers * kilobytes / 1000 * MOST_TIMES_THE_PAYLOADS + SPARE_MEGABYTES


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--timers", type=int, default=2000)
    parser.add_argument("--kilobytes", type=int, default=70)
    size = vars(parser.parse_args())
    with PostgreSQL(durable=True) as server:
        database = {"ENGINE": "django.db.backends.postgresql", "NAME": "postgres", **server.address}
        os.environ["DJANGO_SETTINGS_MODULE"] = "tests.settings"
        os.environ["TEST_SETTINGS"] = json.dumps({"DATABASES": {"default": database}})
        django.setup()
        call_command("migrate", "statichart_timers", verbosity=0)
        seconds, megabytes = measure(**size)
        connection.close()
    print("schedule_many of {timers:,} payloads of {kilobytes} kB:".format(**size), end=" ")
    print(f"{seconds:.1f} s, {megabytes:.0f} MB")
    return int(megabytes > allowed_megabytes(**size))


if __name__ == "__main__":
    sys.exit(main())
