"""What the migration operations change in the rows of machines."""

import json
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from typing import Any

from django.db import connections, router
from django.db.migrations.state import ProjectState
from django.db.models import Q, QuerySet, Value
from django.db.models.functions import Concat, Substr

from statichart_timers import CorruptPayload
from statichart_timers.models import TimerJob

from ..._internals import RenameRefused, config, envelope, in_chunks, renaming, tenancy
from .._errors import ChartError
from .._interpreter.chart import is_valid_id
from .._interpreter.machine import Invocation
from .._invocations.messages import RELAYED, route_of
from .chart_data import ENCODED, read_data

_ADDRESS = "#_scxml_"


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
    in_json = json.dumps(old, ensure_ascii=False).strip('"')
    related = rows.filter(Q(chart_data__contains=in_json) | Q(chart_data__contains=ENCODED))
    for chunk in in_chunks(related.values_list("pk", "chart_data", named=True).select_for_update()):
        for pk, data in chunk:
            try:
                moved = rename_relatives(f"{rows.model._meta.label_lower}:{pk}", data, old, new)
            except ChartError as error:
                raise RenameRefused(f"Cannot move {old!r}: {error} Nothing was changed.") from error
            if moved != data:
                rows.filter(pk=pk).update(chart_data=moved)


def rename_relatives(scope: str, chart_data: str, old: str, new: str) -> str:
    """The column, with the scopes of relatives and the addresses in variables moved."""

    def moved(relative: str) -> str:
        return new + relative.removeprefix(old) if relative.startswith(old) else relative

    stored = read_data(scope, chart_data)
    if parent := stored.machine.parent:
        parent.scope = moved(parent.scope)
    for invocation in stored.machine.invocations:
        if invocation.kind == "child":
            invocation.target = moved(invocation.target)
    stored.machine.left = {moved(scope): turn for scope, turn in stored.machine.left.items()}
    stored.machine.children = [moved(each) for each in stored.machine.children]
    stored.machine.ended_by = moved(stored.machine.ended_by)
    tenant = tenancy.current.prefix()
    stored.set_variables(_readdressed(stored.variables, tenant + old, tenant + new))
    return stored.columns().chart_data


def move_addresses(*, database: str, old: str, new: str, **_: Any) -> None:
    """An event on its way names its origin, and perhaps its target. They follow a renamed scope.

    Our own migrations may not all have run, so this uses only the columns of the first one.
    """
    if not renaming.has_timers(database, ""):
        return
    timers, codec = TimerJob.objects.using(database), config().codec
    messages = timers.filter(Q(send_id__startswith="_post.") | Q(event__startswith=RELAYED))
    waiting = messages.exclude(state__in=["delivered", "discarded", "cancelled"])
    for chunk in in_chunks(waiting.values_list("pk", named=True)):
        for timer in (timers.filter(pk=pk) for (pk,) in chunk):  # each may hold 1 MiB
            with suppress(CorruptPayload):  # its timer will fail for that
                payload = bytes(timer.values_list("payload", flat=True).get())
                data, context = envelope.unpack(payload, codec)
                if route_of(data) and (moved := _readdressed(data, old, new)) != data:
                    timer.update(payload=envelope.pack(moved, context, codec))


def _readdressed(value: Any, old: str, new: str) -> Any:
    """A copy of flattened data, in which `_event.origin` and its like have the new scope."""
    if isinstance(value, dict):
        return {key: _readdressed(item, old, new) for key, item in value.items()}
    if isinstance(value, list | tuple | set):
        return type(value)(_readdressed(item, old, new) for item in value)
    if isinstance(value, str) and value.startswith(_ADDRESS + old):
        return _ADDRESS + new + value.removeprefix(_ADDRESS + old)
    return value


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
    if not is_valid_id(new):
        raise ValueError(f"{new!r} cannot be the id of a state. Give one word, with no spaces.")
    stored = read_data(scope, chart_data)
    machine = stored.machine
    in_history = set(machine.history).union(*machine.history.values())
    if old != new and {old, new} <= in_history.union(chart_states.split()):
        raise ValueError(f"{scope!r} holds the state {new!r} as well as {old!r}.")

    def renamed(state_id: str) -> str:
        return new if state_id == old else state_id

    invoked = [each for each in machine.invocations if each.state == old]
    for invocation in invoked:
        invocation.state = new
        # An id that we made starts with the state's, and so does the name of its `done.invoke`.
        # It stays if `idlocation` has put it in a variable.
        is_ours = invocation.id == f"{old}.{invocation.visit}"
        if is_ours and invocation.visit not in repr(stored.variables):
            invocation.id = f"{new}.{invocation.visit}"
    ended = list(map(Invocation.at, machine.ended))
    noted = {*machine.entered, *machine.moves.values(), *(each.state for each in ended)}
    if invoked or old in in_history or old in noted:
        machine.ended = [replace(each, state=renamed(each.state)).place for each in ended]
        machine.moves = {gone: renamed(to) for gone, to in machine.moves.items()}
        by_turn = sorted(machine.entered.items(), key=lambda entry: entry[1])
        machine.entered = {renamed(key): turn for key, turn in by_turn}
        machine.history = {
            renamed(key): [renamed(each) for each in ids] for key, ids in machine.history.items()
        }
        chart_data = stored.columns().chart_data
    return " ".join(map(renamed, chart_states.split())), chart_data
