"""Pointing this process, and the workers that it starts, at another database for a while."""

import os
from contextlib import contextmanager

from django.core.management import call_command
from django.db import connections

from tests.support.sql import sql


@contextmanager
def using(database):
    usual = connections.settings["default"]
    _switch_to(usual | database)
    try:
        yield
    finally:
        _switch_to(usual)


def _switch_to(database):
    connections["default"].close()
    del connections["default"]
    connections.settings["default"] = database


def new_postgresql(name):
    sql(f"CREATE DATABASE {name}")
    return _migrated({"NAME": name})


def new_sqlite():
    """With the README's settings, so each commit is flushed to disk."""
    path = os.path.join(os.environ["BENCH_FOLDER"], "db.sqlite3")
    return _migrated({"ENGINE": "django.db.backends.sqlite3", "NAME": path})


def _migrated(database):
    with using(database):
        for app in "django_q", "statichart_timers", "work":
            call_command("migrate", app, run_syncdb=app == "work", verbosity=0)
    return database
