"""Migration operations that are safe under a running site. Our released migrations import these."""

import time
from typing import Any

from django.db import OperationalError, migrations, transaction
from django.db.backends.base.schema import BaseDatabaseSchemaEditor
from django.db.migrations.state import ProjectState

from . import routines

_TABLES = "statichart_timers_timerjob, statichart_timers_latecancel"
_RETRY_LOCK_AFTER = ("55P03", "40P01")  # the SQLSTATEs of a lock timeout and of a deadlock


class InstallRoutines(migrations.RunSQL):
    """Run a migration's SQL file, on PostgreSQL alone."""

    def __init__(self, migration: str) -> None:
        super().__init__(
            [routines.install_sql(migration)],
            [routines.uninstall_sql(migration)],
            hints={"model_name": "timerjob"},
        )

    def database_forwards(self, app_label: str, schema_editor: Any, *states: Any) -> None:
        if schema_editor.connection.vendor == "postgresql":
            super().database_forwards(app_label, schema_editor, *states)

    def database_backwards(self, app_label: str, schema_editor: Any, *states: Any) -> None:
        if schema_editor.connection.vendor == "postgresql":
            super().database_backwards(app_label, schema_editor, *states)


def lock_tables(apps: object, schema_editor: BaseDatabaseSchemaEditor) -> None:
    """Take the locks that ALTER TABLE needs, in short tries.

    While it waits behind a slow delivery, every caller waits behind it. Each try is a little
    longer, so that it also succeeds on a cluster that is never idle.
    """
    connection = schema_editor.connection
    wait_ms = 100
    while connection.vendor == "postgresql":
        try:
            with transaction.atomic(connection.alias), connection.cursor() as cursor:
                cursor.execute(f"SET LOCAL lock_timeout = {wait_ms}")
                cursor.execute(f"LOCK TABLE {_TABLES}")
                cursor.execute("SET LOCAL lock_timeout = DEFAULT")
            return
        except OperationalError as error:
            if getattr(error.__cause__, "sqlstate", None) not in _RETRY_LOCK_AFTER:
                raise
        time.sleep(1)
        wait_ms += wait_ms // 5


class AddIndexConcurrently(migrations.AddIndex):
    """`AddIndex` that does not block writes on PostgreSQL. Its migration needs `atomic = False`.

    Django's own operation of this name refuses other databases, and cannot be run again after it
    was interrupted.
    """

    def database_forwards(
        self, app_label: str, schema_editor: Any, from_state: ProjectState, to_state: ProjectState
    ) -> None:
        model = to_state.apps.get_model(app_label, self.model_name)
        if not self.allow_migrate_model(schema_editor.connection.alias, model):
            return
        # An interrupted migration leaves indexes behind, on PostgreSQL perhaps an invalid one.
        if self._is_concurrent(schema_editor):
            schema_editor.remove_index(model, self.index, concurrently=True)  # if it exists
            schema_editor.add_index(model, self.index, concurrently=True)
            return
        if schema_editor.connection.vendor == "sqlite":
            schema_editor.execute(f"DROP INDEX IF EXISTS {self.index.name}")
        schema_editor.add_index(model, self.index)

    @staticmethod
    def _is_concurrent(schema_editor: BaseDatabaseSchemaEditor) -> bool:
        # Some tools, such as a host's tests, migrate inside a transaction.
        connection = schema_editor.connection
        return connection.vendor == "postgresql" and not connection.in_atomic_block
