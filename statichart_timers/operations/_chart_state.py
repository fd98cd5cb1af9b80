"""The operation that renames a state in the rows of a `ChartModel`."""

from django.db.migrations.state import ProjectState
from django.utils.module_loading import import_string

from .._operating.renaming import RenameRefused, state_renamed
from ._base import Rename, concrete_model
from ._timers import scope_starts

# No model can name this: by the time a migration runs, the project may have no chart left.
_RENAME_IN_ROWS = "statichart_timers.contrib.statemachine._storage.renaming.rename_state_in_rows"


class RenameChartState(Rename):
    """Renames a state in the rows that are in it, and in those whose history remembers it.

    `RenameChartState("ticket", "open", "waiting")`. The model is a `ChartModel`.
    """

    def __init__(self, model_name: str, old_name: str, new_name: str) -> None:
        for name in old_name, new_name:
            if not isinstance(name, str) or not name.isprintable() or name.split() != [name]:
                raise ValueError(f"RenameChartState takes ids of one word, not {name!r}.")
        super().__init__(str.__str__(old_name), str.__str__(new_name))
        self.model_name = model_name

    def rename(
        self, app_label: str, database: str, state: ProjectState, old: str, new: str
    ) -> None:
        model = concrete_model(state, app_label, self.model_name)
        if not any(field.name == "chart_states" for field in model._meta.fields):
            raise RenameRefused(f"Cannot rename {old!r}: {model._meta.label} is not a ChartModel.")
        # The steps are beside the timers, which may be in another database than the rows.
        starts = scope_starts(state, model._meta.label_lower)
        state_renamed.send(None, database=database, starts=starts, old=old, new=new)
        if self.allow_migrate_model(database, model):
            rows = model._base_manager.using(database)
            if rows.exists():
                import_string(_RENAME_IN_ROWS)(rows, old, new)

    def describe(self) -> str:
        return f"Rename the chart state {self.old_name} on {self.model_name} to {self.new_name}"
