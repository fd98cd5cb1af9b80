"""Measures statichart_timers beside its peers, on a PostgreSQL of its own."""

import argparse
import os
import subprocess
import sys
import tempfile

import django
from django.conf import settings

from tests.support.servers import PostgreSQL

SECTIONS = [
    "drain",
    "batches",
    "calls",
    "bulk",
    "network",
    "waiting",
    "workflows",
    "lateness",
    "recovery",
    "millions",
    "backlog",
    "others",
    "cluster",
]
# These have settings and a server of their own, so each runs as `python -m benchmarks.NAME`.
PROGRAMS = ["charts", "changing", "backfill", "payloads", "upgrade"]

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("--only", nargs="+", choices=SECTIONS + PROGRAMS, default=SECTIONS + PROGRAMS)
parser.add_argument("--rounds", type=int, default=5, help="of each drain; calls get thrice that")
parser.add_argument("--plot", metavar="FILE", help="draw the comparison with the peers")
options = parser.parse_args()

with PostgreSQL(durable=True) as server, tempfile.TemporaryDirectory() as folder:
    os.environ.update(DJANGO_SETTINGS_MODULE="benchmarks.settings", BENCH_FOLDER=folder)
    database = {"ENGINE": "django.db.backends.postgresql", "NAME": "postgres", "CONN_MAX_AGE": 600}
    settings.DATABASES["default"] = database | server.address
    django.setup()

    from .sections import Bench

    bench = Bench(options.rounds)
    print(bench.machine())
    for section in options.only:
        if section in SECTIONS:
            getattr(bench, section)()
    if options.plot:
        from .plot import plot

        plot(bench.results, options.plot)

programs = [name for name in options.only if name in PROGRAMS]
statuses = [subprocess.call([sys.executable, "-m", f"benchmarks.{name}"]) for name in programs]
sys.exit(any(statuses))
