"""What the files in stored/ hold, as raw rows, and the settings that they were stored under."""

import json
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from pathlib import Path
from uuid import UUID
from zoneinfo import ZoneInfo

from django.apps import apps
from django.core.management import call_command
from django.core.management.color import no_style
from django.db import connection

from statichart_timers import Delivered, DeliveryBackend

FOLDER = Path(__file__).with_name("stored")
CHARTS = "statichart_timers_charts"
START = datetime(2025, 1, 1, 12, 0, 0, 123456, tzinfo=UTC)
CONTEXT = {"trace": "00-ab"}
EVERY_TYPE = {
    "plain": [None, True, -7, 2**70, 0.1, float("inf"), "nul\0 lone\ud800 é😀", b"\0\xff"],
    "containers": ((), {3}, {2: "b", (1,): "a"}),
    "exact": [Decimal("1.10"), UUID(int=5), date(2024, 2, 29), timedelta(-1, 2, 3)],
    "clocks": [
        time(1, 2, 3, 4),
        time(1, tzinfo=UTC),
        datetime(2024, 1, 1),
        datetime(2024, 1, 1, tzinfo=timezone(timedelta(hours=-3.5))),
        datetime(2024, 10, 27, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Berlin")),
    ],
}
FERNET = {
    "BACKEND": "statichart_timers.contrib.fernet.FernetCodec",
    "OPTIONS": {"keys": ["Zm9yIHRoZSB0ZXN0cyBhbG9uZSwgbm8gc2VjcmV0ISE="]},
}

#: By release. Migrating takes seconds, so each test process does it once.
_migrated = {}


class Accepting(DeliveryBackend):
    def deliver(self, scope, effect):
        return Delivered()


def configuration(codec, backend=f"{__name__}.Accepting", alias="plain", **delivery):
    return {"CODEC": codec, "DELIVERIES": {alias: {"BACKEND": backend, **delivery}}}


def read_table(table):
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT * FROM {table} ORDER BY 1")
        columns = [column[0] for column in cursor.description]
        return [dict(zip(columns, row, strict=True)) for row in cursor.fetchall()]


def as_json(value):
    if isinstance(value, bytes):
        return {"bytes": value.decode("latin-1")}
    return str(value)  # as Django writes a time to SQLite, which compares it as text


def from_json(value):
    return value["bytes"].encode("latin-1") if isinstance(value, dict) else value


def load(release):
    return json.loads((FOLDER / f"{release}-{connection.vendor}.json").read_text())


def upgrade_from(release):
    """Fill the database with the release's rows, as the migrations leave them."""
    if release not in _migrated:
        _migrated[release] = _migrate(load(release))
    else:
        insert(_migrated[release])


def _migrate(stored):
    """Make the database as a release left it, migrate it, and return its rows."""
    migrations = {"statichart_timers": stored["migration"], CHARTS: stored.get("charts_migration")}
    try:
        for app, migration in migrations.items():
            call_command("migrate", app, "zero", verbosity=0)
            call_command("migrate", app, migration or "zero", verbosity=0)
        insert(stored["tables"])
    finally:
        call_command("migrate", verbosity=0)
    ours = [model for app in migrations for model in apps.get_app_config(app).get_models()]
    tables = [*stored["tables"], *(model._meta.db_table for model in ours)]
    return json.loads(json.dumps({table: read_table(table) for table in tables}, default=as_json))


def insert(tables):
    """No model takes part, so the rows go in as their release wrote them."""
    with connection.cursor() as cursor:
        for table, rows in tables.items():
            for row in rows:
                columns = ", ".join(map(connection.ops.quote_name, row))
                cursor.execute(
                    f"INSERT INTO {table} ({columns}) VALUES ({', '.join(['%s'] * len(row))})",
                    [from_json(value) for value in row.values()],
                )
        filled = [model for model in apps.get_models() if model._meta.db_table in tables]
        for statement in connection.ops.sequence_reset_sql(no_style(), filled):
            cursor.execute(statement)
