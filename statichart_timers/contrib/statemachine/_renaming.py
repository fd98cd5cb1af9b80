"""What the migration operations change in the rows of machines."""

import json
from collections import defaultdict
from typing import Any

from django.db import connections, router
from django.db.migrations.state import ProjectState
from django.db.models import Q, QuerySet, Value
from django.db.models.functions import Concat, Substr

from .._internals import RenameRefused, in_chunks
from ._chart_data import read_data, write_data
from ._errors import ChartError
from ._links import Links


def move_relatives(*, database: str, state: ProjectState, old: str, new: str, **_: Any) -> None:
    """A parent and its child hold each other's scopes, so they follow a renamed model."""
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
    related = rows.filter(chart_data__contains=in_json)
    for chunk in in_chunks(related.values_list("pk", "chart_data", named=True).select_for_update()):
        for pk, data in chunk:
            try:
                moved = rename_relatives(f"{rows.model._meta.label_lower}:{pk}", data, old, new)
            except ChartError as error:
                raise RenameRefused(f"Cannot move {old!r}: {error} Nothing was changed.") from error
            rows.filter(pk=pk).update(chart_data=moved)


def rename_relatives(scope: str, chart_data: str, old: str, new: str) -> str:
    """The column with the scopes of a parent and of children moved from one start to another."""

    def moved(relative: str) -> str:
        return new + relative.removeprefix(old) if relative.startswith(old) else relative

    data = read_data(scope, chart_data)
    if "family" not in data:
        return chart_data
    links = Links.from_data(data["family"])
    if links.parent:
        links.parent.scope = moved(links.parent.scope)
    for invocation in links.invocations:
        if invocation.kind == "child":
            invocation.target = moved(invocation.target)
    return write_data(scope, data | {"family": links.to_data()})


def rename_state_in_rows(rows: QuerySet[Any], old: str, new: str) -> None:
    in_json = json.dumps(old, ensure_ascii=False)
    candidates = rows.filter(Q(chart_states__contains=old) | Q(chart_data__contains=in_json))
    columns = candidates.values_list("pk", "chart_states", "chart_data", named=True)
    for chunk in in_chunks(columns.select_for_update()):
        _rename_in(rows, chunk, old, new)


def _rename_in(rows: QuerySet[Any], chunk: list[Any], old: str, new: str) -> None:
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


def rename_state(
    scope: str, chart_states: str, chart_data: str, old: str, new: str
) -> tuple[str, str]:
    """The two columns with a state, or a history state, renamed. It needs no model or chart.

    Raises `ValueError` if the row holds both ids, since the rename could not be reversed.
    """
    if not new.isprintable() or new.split() != [new]:
        raise ValueError(f"{new!r} cannot be the id of a state. Give one word, with no spaces.")
    data = read_data(scope, chart_data) if chart_data else {"history": {}}
    in_history = set(data["history"]).union(*data["history"].values())
    if old != new and {old, new} <= in_history.union(chart_states.split()):
        raise ValueError(f"{scope!r} holds the state {new!r} as well as {old!r}.")

    def renamed(state_id: str) -> str:
        return new if state_id == old else state_id

    links = Links.from_data(data.get("family"))
    invoked = [each for each in links.invocations if each.state == old]
    for invocation in invoked:
        invocation.state = new
        # An id that we made starts with the state's, and so does the name of its `done.invoke`.
        # It stays if `idlocation` has put it in a variable.
        is_ours = invocation.id == f"{old}.{invocation.visit}"
        if is_ours and invocation.visit not in repr(data["variables"]):
            invocation.id = f"{new}.{invocation.visit}"
    if invoked:
        data["family"] = links.to_data()
    if invoked or old in in_history:
        data["history"] = {
            renamed(key): [renamed(each) for each in ids] for key, ids in data["history"].items()
        }
        chart_data = write_data(scope, data)
    return " ".join(map(renamed, chart_states.split())), chart_data
