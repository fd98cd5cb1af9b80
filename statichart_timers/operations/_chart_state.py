"""The operations that rename a state, or take one away, in the rows of a `ChartModel`."""

from typing import Any

from django.db.migrations.state import ProjectState
from django.utils.module_loading import import_string

from .._operating.renaming import RenameRefused, state_renamed
from ._base import Rename, concrete_model
from ._timers import scope_starts

# No model can name this: by the time a migration runs, the project may have no chart left.
_RENAME_IN_ROWS = "statichart_timers.contrib.statemachine._storage.renaming.rename_state_in_rows"
_MOVE_ROWS = "statichart_timers.contrib.statemachine._repair.migrating.move_rows"


class RenameChartState(Rename):
    """Renames a state in the rows that are in it, and in those whose history remembers it.

    `RenameChartState("ticket", "open", "waiting")`. The model is a `ChartModel`.
    """

    def __init__(self, model_name: str, old_name: str, new_name: str) -> None:
        super().__init__(_checked_id(self, old_name), _checked_id(self, new_name))
        self.model_name = model_name

    def rename(
        self, app_label: str, database: str, state: ProjectState, old: str, new: str
    ) -> None:
        model = _chart_model(state, app_label, self.model_name, f"rename {old!r}")
        # The steps are beside the timers, which may be in another database than the rows.
        starts = scope_starts(state, model._meta.label_lower)
        state_renamed.send(None, database=database, starts=starts, old=old, new=new)
        if self.allow_migrate_model(database, model):
            rows = model._base_manager.using(database)
            if rows.exists():
                import_string(_RENAME_IN_ROWS)(rows, old, new)

    def describe(self) -> str:
        return f"Rename the chart state {self.old_name} on {self.model_name} to {self.new_name}"


class MoveChartState(Rename):
    """Moves the rows that are in a state which the chart no longer has, as `chart_move` does.

    `MoveChartState("order", "screening", to="charging")`. They enter that state, with its callbacks
    and its invocations, when `migrate` has applied all its migrations. Backwards it does nothing.
    """

    def __init__(self, model_name: str, old_name: str, *, to: str) -> None:
        super().__init__(_checked_id(self, old_name), _checked_id(self, to))
        if old_name == to:
            raise ValueError(f"MoveChartState would move {old_name!r} to itself.")
        self.model_name = model_name

    def rename(
        self, app_label: str, database: str, state: ProjectState, old: str, new: str
    ) -> None:
        model = _chart_model(state, app_label, self.model_name, f"move {old!r}")
        if self.allow_migrate_model(database, model):
            rows = model._base_manager.using(database)
            if rows.exists():
                import_string(_MOVE_ROWS)(rows, old, new)

    def database_backwards(self, *args: Any, **options: Any) -> None:
        """Nothing tells the moved rows from the others."""

    def describe(self) -> str:
        return f"Move {self.model_name} from the chart state {self.old_name} to {self.new_name}"


def _checked_id(operation: Rename, name: object) -> str:
    if not isinstance(name, str) or not name.isprintable() or name.split() != [name]:
        raise ValueError(f"{type(operation).__name__} takes ids of one word, not {name!r}.")
    return str.__str__(name)


def _chart_model(state: ProjectState, app_label: str, model_name: str, purpose: str) -> Any:
    model = concrete_model(state, app_label, model_name)
    if not any(field.name == "chart_states" for field in model._meta.fields):
        raise RenameRefused(f"Cannot {purpose}: {model._meta.label} is not a ChartModel.")
    return model
