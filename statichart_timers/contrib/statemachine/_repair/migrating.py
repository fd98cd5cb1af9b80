"""What `MoveChartState` changes in the rows of machines. See `moving.py` for the rest."""

import json
import sys
from typing import Any

from django.apps import apps
from django.db import connections, router
from django.db.models import Q, QuerySet
from django.db.models.signals import post_migrate

from ..._internals import RenameRefused, in_chunks, printable
from .._errors import ChartError
from .._storage.chart_data import HAS_MOVES, read_data
from .search import without_children


def move_rows(rows: QuerySet[Any], old: str, new: str) -> None:
    in_json = json.dumps(old, ensure_ascii=False)
    candidates = rows.filter(Q(chart_states__contains=old) | Q(chart_data__contains=in_json))
    columns = candidates.values_list("pk", "chart_states", "chart_status", "chart_data", named=True)
    for chunk in in_chunks(columns.select_for_update()):
        for pk, states, status, data in chunk:
            scope = f"{rows.model._meta.label_lower}:{pk}"
            try:
                changes = _moved(scope, states.split(), status == "active", data, old, new)
            except ChartError as error:
                raise RenameRefused(f"Cannot move {old!r}: {error} No row was changed.") from error
            if changes:
                rows.filter(pk=pk).update(**changes)
                post_migrate.connect(finish_moves)


def _moved(
    scope: str, states: list[str], is_active: bool, data: str, old: str, new: str
) -> dict[str, str]:
    stored = read_data(scope, data)
    machine = stored.machine
    if old not in set(states).union(*machine.history.values()):
        return {}

    def moved(ids: list[str]) -> list[str]:
        return list(dict.fromkeys(new if each == old else each for each in ids))

    machine.history = {key: moved(ids) for key, ids in machine.history.items()}
    if is_active:
        earlier = {key: new if to == old else to for key, to in machine.moves.items()}
        is_entered = old in states and old not in machine.moves.values()
        machine.moves = {old: ""} | earlier | ({old: new} if is_entered else {})
        machine.ended = [each for each in machine.ended if each.split(" ")[0] != old]
    return {"chart_states": " ".join(moved(states)), "chart_data": stored.columns().chart_data}


def finish_moves(*, app_config: Any, using: str, stdout: Any = None, **_: Any) -> None:
    """A receiver of `post_migrate`. By the last app's signal, our routines are installed."""
    if app_config is not [each for each in apps.get_app_configs() if each.models_module][-1]:
        return
    post_migrate.disconnect(finish_moves)
    tables = connections[using].introspection.table_names()
    for model in apps.get_models():
        is_here = model._meta.db_table in tables and router.allow_migrate_model(using, model)
        if is_here and hasattr(model, "_chart_mend") and not model._meta.proxy:
            rows = model._base_manager.using(using).filter(HAS_MOVES)
            for problem in _finish(without_children(rows)):
                (stdout or sys.stdout).write(
                    printable(f"{problem} Mend that, and run timers_backfill.") + "\n"
                )


def _finish(rows: QuerySet[Any]) -> list[str]:
    """The migration has committed, so an error only leaves a row for later."""
    problems: dict[str, list[Any]] = {}
    for chunk in in_chunks(rows.values_list("pk", named=True)):
        for (pk,) in chunk:
            try:
                rows.get(pk=pk)._chart_mend(None, retries=False)
            except Exception as error:  # a later migration may have yet to add a column, too
                problems.setdefault(type(error).__name__, [0, pk, error])[0] += 1
    return [
        f"{count:,} of the moved rows of {rows.model._meta.label} have not entered their new "
        f"state. For the key {pk}: {name}: {error}"
        for name, (count, pk, error) in problems.items()
    ]
