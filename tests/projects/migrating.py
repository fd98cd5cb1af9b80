"""Apps that exist only as migration files, which the real commands run."""

import importlib
import sys
from io import StringIO

import pytest
from django.core.management import call_command
from django.db import connections
from django.db.migrations.loader import MigrationLoader
from django.db.migrations.recorder import MigrationRecorder

from statichart_timers.models import TimerJob

# With few apps there are few tables to empty after each test.
MIGRATES = pytest.mark.django_db(
    transaction=True,
    databases=["default", "other"],
    available_apps=["statichart_timers", "tests.apps.charts"],
)
MIGRATION = """
from django.db import migrations, models
from django.db.migrations import *
from statichart_timers.operations import *

def key():
    return "id", models.AutoField(primary_key=True)

def chart():
    names = "chart_states", "chart_status", "chart_data"
    return [key(), *((name, models.TextField(default="")) for name in names)]

class Migration(migrations.Migration):
    atomic = {atomic}
    dependencies = {dependencies}
    run_before = {before}
    operations = [{operations}]
"""
MODELS = [
    "CreateModel('Order', [key()])",
    "CreateModel('OrderLine', [key()])",
    "CreateModel('Ticket', chart())",
]


class Apps:
    LABELS = ("store", "depot")

    def __init__(self, folder):
        self.folder = folder
        self.databases = set()
        self._last = {}
        for app in self.LABELS:
            (folder / app / "migrations").mkdir(parents=True)
            (folder / app / "__init__.py").touch()
            (folder / app / "migrations/__init__.py").touch()
        self.add(*MODELS)

    def add(self, *operations, app="store", atomic=True, before=()):
        """Write the app's next migration. It depends on every earlier one."""
        name = f"{int(self._last.get(app, '0')[:4]) + 1:04}_step"
        source = MIGRATION.format(
            atomic=atomic,
            before=before,
            dependencies=list(self._last.items()),
            operations=", ".join(operations),
        )
        (self.folder / app / f"migrations/{name}.py").write_text(source)
        self._last[app] = name

    def manage(self, *arguments, **options):
        importlib.invalidate_caches()
        call_command(*arguments, **options, stdout=(output := StringIO()))
        return output.getvalue()

    def migrate(self, *target, database="default", **options):
        self.databases.add(database)
        return self.manage("migrate", *target, database=database, **options)

    def model(self, name):
        """As the first migration makes it."""
        state = MigrationLoader(None).project_state(("store", "0001_step"))
        return state.apps.get_model("store", name)

    def remove(self):
        for name in [name for name in sys.modules if name.partition(".")[0] in self.LABELS]:
            del sys.modules[name]
        for connection in map(connections.__getitem__, self.databases):
            MigrationRecorder(connection).migration_qs.filter(app__in=self.LABELS).delete()
            with connection.schema_editor() as editor:
                for table in connection.introspection.table_names():
                    if table.startswith(self.LABELS):
                        editor.execute(editor.sql_delete_table % {"table": table})


def arm(scope, event="expire", database="default", **options):
    return TimerJob.objects.db_manager(database).arm(scope, event, after="1h", **options)


def stored(*fields, database="default"):
    """These fields of every timer, oldest first."""
    timers = TimerJob.objects.using(database).order_by("id")
    return list(timers.values_list(*fields, flat=len(fields) == 1))


def keys():
    return [job.idempotency_key for job in TimerJob.objects.order_by("id")]
