"""What the renames have in common."""

from typing import Any

from django.db import transaction
from django.db.backends.base.schema import BaseDatabaseSchemaEditor
from django.db.migrations.operations.base import Operation, OperationCategory
from django.db.migrations.state import ProjectState


class Rename(Operation):
    """Changes rows and no table. It is reversed by swapping the two names."""

    category = OperationCategory.PYTHON
    reduces_to_sql = False  # what it does depends on what is stored

    def __init__(self, old_name: str, new_name: str) -> None:
        self.old_name = old_name
        self.new_name = new_name

    def rename(
        self, app_label: str, database: str, state: ProjectState, old: str, new: str
    ) -> None:
        """Change what is stored from the old name to the new. `migrate` calls this."""
        raise NotImplementedError

    def state_forwards(self, app_label: str, state: ProjectState) -> None:
        pass

    def database_forwards(
        self,
        app_label: str,
        schema_editor: BaseDatabaseSchemaEditor,
        from_state: ProjectState,
        to_state: ProjectState,
    ) -> None:
        self._run(app_label, schema_editor, from_state, self.old_name, self.new_name)

    def database_backwards(
        self,
        app_label: str,
        schema_editor: BaseDatabaseSchemaEditor,
        from_state: ProjectState,
        to_state: ProjectState,
    ) -> None:
        self._run(app_label, schema_editor, from_state, self.new_name, self.old_name)

    def _run(
        self,
        app_label: str,
        schema_editor: BaseDatabaseSchemaEditor,
        state: ProjectState,
        old: str,
        new: str,
    ) -> None:
        if schema_editor.collect_sql:  # `sqlmigrate` runs what is inside `SeparateDatabaseAndState`
            return
        database = schema_editor.connection.alias
        with transaction.atomic(database):  # all or nothing, even in a migration that is not atomic
            self.rename(app_label, database, state, old, new)


def concrete_model(state: ProjectState, app_label: str, model_name: str) -> Any:
    """The model as this migration sees it. A proxy has the rows and timers of its concrete one."""
    state.clear_delayed_apps_cache()
    return state.apps.get_model(app_label, model_name)._meta.concrete_model
