"""The operation that renames a state in the rows of a `ChartModel`."""

import json
from collections import defaultdict
from typing import Any

from django.db.migrations.state import ProjectState
from django.db.models import Q, QuerySet

from .._operating.chunks import in_chunks
from .._operating.renaming import RenameRefused, state_renamed
from ._base import Rename, concrete_model
from ._timers import scope_starts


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
        if not self.allow_migrate_model(database, model):
            return
        rows = model._base_manager.using(database)
        in_json = json.dumps(old, ensure_ascii=False)
        candidates = rows.filter(Q(chart_states__contains=old) | Q(chart_data__contains=in_json))
        columns = candidates.values_list("pk", "chart_states", "chart_data", named=True)
        for chunk in in_chunks(columns.select_for_update()):
            _rename_in(rows, chunk, old, new)

    def describe(self) -> str:
        return f"Rename the chart state {self.old_name} on {self.model_name} to {self.new_name}"


def _rename_in(rows: QuerySet[Any], chunk: list[Any], old: str, new: str) -> None:
    # Imported here, since only a project with charts has the library that this needs.
    from ..contrib.statemachine import ChartError
    from ..contrib.statemachine._stored_names import rename_state

    same_states = defaultdict[str, list[Any]](list)
    for pk, states, data in chunk:
        name = f"{rows.model._meta.label_lower}:{pk}"
        try:
            new_states, new_data = rename_state(name, states, data, old, new)
        except (ChartError, ValueError) as error:
            raise RenameRefused(f"Cannot rename {old!r}: {error} No row was changed.") from error
        if new_data != data:
            rows.filter(pk=pk).update(chart_states=new_states, chart_data=new_data)
        elif new_states != states:
            same_states[new_states].append(pk)
    for states, keys in same_states.items():
        rows.filter(pk__in=keys).update(chart_states=states)
