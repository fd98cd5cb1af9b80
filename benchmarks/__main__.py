"""Measures statichart_timers beside its peers, on servers of its own.

It exits with 1 if a section failed or a target was missed.
"""

import argparse
import os
import signal
import sys
import tempfile
from pathlib import Path

import django
from django.conf import settings
from django.core.management import call_command

from tests.support.servers import PostgreSQL

from .report import Report

SECTIONS = [
    "timers",
    "network",
    "calls",
    "lateness",
    "idle",
    "recovery",
    "tasks",
    "waiting",
    "workflows",
    "each",
    "millions",
    "stuck",
    "memory",
    "large_each",
]

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
add = parser.add_argument
add("--only", nargs="*", choices=SECTIONS, default=SECTIONS, help="with none, it shows the saved")
add("--without", nargs="+", default=[], metavar="TEXT", help="skip rows with this in their name")
add("--rounds", type=int, default=3, help="of each rate")
add("--scale", type=float, default=1, help="multiplies sizes and durations, for a quick trial")
add("--save", type=Path, default="build/benchmarks.json", help="a section replaces only its own")
add("--plot", metavar="FILE", help="draw the saved figures")
options = parser.parse_args()
report = Report(options.save, options.rounds, options.without)

signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that it ends what it has started
server = PostgreSQL(durable=True, max_connections=400)  # for eight processes with ten threads
with server, tempfile.TemporaryDirectory() as folder:
    os.environ.update(DJANGO_SETTINGS_MODULE="benchmarks.settings", BENCH_FOLDER=folder)
    database = {"ENGINE": "django.db.backends.postgresql", "NAME": "postgres", "CONN_MAX_AGE": 600}
    settings.DATABASES["default"] = database | server.address
    django.setup()
    call_command("migrate", run_syncdb=True, verbosity=0)

    from . import measures, sections

    measures.scale = options.scale
    machine = sections.machine()
    print(machine)
    for name in options.only:
        report.run(name, getattr(sections, name), f"{machine}; scale {options.scale:g}")

if options.plot:
    from .plot import plot

    plot(report.tables, options.plot)
sys.exit(not report.sum_up(options.only or list(report.sections)))
