"""A parent and its child hold each other's scopes, so they have to follow a renamed model."""

import json
from typing import Any

from django.db import connections, router
from django.db.migrations.state import ProjectState
from django.db.models import QuerySet, Value
from django.db.models.functions import Concat, Substr

from .._operating.chunks import in_chunks
from .._operating.renaming import RenameRefused


def move_relatives(database: str, state: ProjectState, old: str, new: str) -> None:
    """`old` and `new` are how the scopes start, without a tenant: `shop.order:`."""
    keys = [key for key, model in state.models.items() if "chart_data" in model.fields]
    if not keys or old == new:
        return
    state.clear_delayed_apps_cache()
    tables = connections[database].introspection.table_names()
    for model in (state.apps.get_model(*key) for key in keys):
        # While a model moves to another app, the state may have it before or after its table.
        if model._meta.db_table in tables and router.allow_migrate_model(database, model):
            rows = model._base_manager.using(database)
            _move_links(rows, old, new)
            if model._meta.label_lower == "statichart_timers_charts.childchart":
                owner = Concat(Value(new), Substr("chart_owner", len(old) + 1))
                rows.filter(chart_owner__startswith=old).update(chart_owner=owner)


def _move_links(rows: QuerySet[Any], old: str, new: str) -> None:
    in_json = json.dumps(old, ensure_ascii=False).removesuffix('"')
    related = rows.filter(chart_data__startswith="v2:", chart_data__contains=in_json)
    for chunk in in_chunks(related.values_list("pk", "chart_data", named=True).select_for_update()):
        # Imported here, since only a project with charts has the library that this needs.
        from ..contrib.statemachine import ChartError
        from ..contrib.statemachine._stored_names import rename_relatives

        for pk, data in chunk:
            try:
                moved = rename_relatives(f"{rows.model._meta.label_lower}:{pk}", data, old, new)
            except ChartError as error:
                raise RenameRefused(f"Cannot move {old!r}: {error} Nothing was changed.") from error
            rows.filter(pk=pk).update(chart_data=moved)
