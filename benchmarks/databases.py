"""Pointing this process, and the workers that it starts, at another database for a while."""

from contextlib import contextmanager

from django.core.management import call_command
from django.db import connection, connections

from tests.support.sql import sql


def url():
    return "postgresql://{USER}@{HOST}:{PORT}/{NAME}".format(**connection.settings_dict)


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


def new(name):
    sql(f"CREATE DATABASE {name}")
    with using(database := {"NAME": name}):
        for app in "django_q", "statichart_timers", "statichart_timers_charts", "work":
            call_command("migrate", app, run_syncdb=app == "work", verbosity=0)
    return database
