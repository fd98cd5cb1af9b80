"""Finding the stuck rows of a large table.

Only `examine` decides. But it parses each row, so one pass in the database first sets aside the
rows that are plainly well. That pass reads `chart_data` as text: a row that it cannot make out
is examined, which costs time and no more.
"""

import json
from collections.abc import Iterator
from typing import Any

from django.core.exceptions import EmptyResultSet
from django.db import router
from django.db.models import BooleanField, Case, F, Func, Q, QuerySet, TextField, Value, When
from django.db.models.expressions import RawSQL
from django.db.models.functions import Coalesce, Length, NullIf, Replace, StrIndex, Substr
from django.db.models.lookups import Exact, GreaterThan, GreaterThanOrEqual, LessThan

from statichart_timers.models import TimerJob

from ..._internals import IndexedScope, batches, in_chunks, model_of, tenancy
from .._errors import ChartError
from .._invocations.child import Child
from .._readers import read_chart
from .._storage.chart_data import HAS_MOVES, IS_FROM_RELEASE_1
from .._storage.columns import Columns
from .slots import Slot, slots_of
from .stuck import Stuck, examine

_VISIT = 16  # characters
_ONE_PER_INVOCATION = '"is_left",'
_TEXT: "TextField[str, str]" = TextField()


def stuck(rows: QuerySet[Any]) -> QuerySet[Any]:
    """For any queryset of a `ChartModel`. Each evaluation searches anew."""
    return rows.filter(IsStuck(rows.all()))


class IsStuck(Func):
    """It searches when its query is about to run, so that the queryset is as lazy as any."""

    output_field = BooleanField()

    def __init__(self, rows: QuerySet[Any], *, once: bool = False) -> None:
        """With `once`, it searches for the first query alone, and the others get the same rows."""
        super().__init__(F("pk"))
        self._once = once
        self._found: dict[str, list[Any]] = {}  # its copies share this
        # Not the queryset: a copy of this one would evaluate that.
        self._model, self._query, self._db = rows.model, rows.query, rows._db  # type: ignore[attr-defined]

    def as_sql(self, compiler: Any, connection: Any, *_: Any, **__: Any) -> Any:
        rows: QuerySet[Any] = QuerySet(self._model, self._query.chain(), self._db)
        found = self._found if self._once else {}
        if not found:
            found["keys"] = [row.pk for row, _ in stuck_rows(rows)]
        keys: Any = found["keys"]
        if not keys:
            raise EmptyResultSet
        [pk] = self.get_source_expressions()
        if connection.vendor == "sqlite" and not isinstance(keys[0], tuple | bytes):
            # It takes only so many parameters.
            stored = [pk.output_field.get_db_prep_value(key, connection) for key in keys]
            keys = RawSQL("SELECT value FROM json_each(%s)", [json.dumps(stored, default=str)])
        return compiler.compile(pk.get_lookup("in")(pk, keys))


class _Size(Length):
    def as_postgresql(self, compiler: Any, connection: Any, **extra: Any) -> Any:
        """Counting characters would read them all."""
        return self.as_sql(compiler, connection, function="OCTET_LENGTH", **extra)


def stuck_rows(rows: QuerySet[Any]) -> Iterator[tuple[Any, list[Stuck]]]:
    """Each stuck row, with the reasons. Of most, only the machine's columns are loaded."""
    model = rows.model
    database = rows._db or router.db_for_write(model)  # type: ignore[attr-defined]
    rows = without_children(rows.using(database).filter(chart_status="active").order_by())
    rows.query.select_for_update = False
    whole = model._base_manager.using(database)
    if model._has_chart_per_row():
        keys: Any = (pk for some in in_chunks(rows.values_list("pk", named=True)) for (pk,) in some)
    else:
        keys, whole = _suspects(rows), whole.only(*Columns._fields)
    for some in batches(keys, 500):
        yield from examine(list(whole.filter(pk__in=some).order_by("pk")))


def without_children(rows: QuerySet[Any]) -> QuerySet[Any]:
    """A child model may have another chart, and is searched by itself."""
    model = rows.model._meta.concrete_model
    for relation in model._meta.related_objects:
        if relation.parent_link and relation.model is model:
            rows = rows.filter(**{f"{relation.name}__isnull": True})
    return rows


def _suspects(rows: QuerySet[Any]) -> list[Any]:
    model = rows.model
    try:
        chart = read_chart(model.chart, model.chart_trusted)
        slots = slots_of(chart, chart.states, model.chart_invokes)
    except ChartError:  # the system check reports it
        return []
    states = {slot.state.id for slot in slots}
    has_work = Q(*map(_is_in, states), _has(_ONE_PER_INVOCATION), HAS_MOVES, _connector=Q.OR)
    visits = _joined([When(_is_in(slot.state.id), then=_visit_in(slot)) for slot in slots])
    without = Replace("chart_data", Value(_ONE_PER_INVOCATION), output_field=_TEXT)
    count: Any = (_Size("chart_data") - _Size(without)) / len(_ONE_PER_INVOCATION)
    count = Case(When(HAS_MOVES, then=-1), default=count)
    found = list(rows.filter(has_work).values_list("pk", visits, count))
    if not found:
        return []
    alive = _visits_under_way(model, slots, rows.db)
    return sorted({pk for pk, text, size in found if not _are_all(text.split(), size, alive)})


def _are_all(visits: list[str], count: int, alive: set[str]) -> bool:
    return len(visits) == count and alive.issuperset(visits)


def _visit_in(slot: Slot) -> Any:
    """The visit and a space, or "? " if there is none, or nothing if it has ended."""
    where = ["state", slot.state.id, "position", slot.position]
    where += ["kind", slot.kind] if slot.kind else []
    where += ["target", slot.target] if slot.kind not in ("", "timeout") else []
    listed = _as_json(where)[1:-1]
    pattern = '",' + (listed.removesuffix('"') if slot.kind == "child" else f"{listed},")
    its_id = _as_json(slot.own_id or f"{slot.state.id}.{'x' * _VISIT}")
    visit = _before(pattern, len(f'","id",{its_id}') - 1)
    has_ended = Q(_has(_as_json(slot.place))) | (Q() if slot.ends_its_state else IS_FROM_RELEASE_1)
    otherwise = Case(When(has_ended, then=Value("")), default=Value("? "))
    spaced = Func(visit, template="(%(expressions)s || ' ')", output_field=_TEXT)
    return Coalesce(spaced, otherwise, output_field=_TEXT)


def _visits_under_way(model: Any, slots: list[Slot], database: str) -> set[str]:
    """Those with an unfinished timer, or with a child that runs."""
    is_usual = database == router.db_for_write(model)
    timers = TimerJob.objects.all() if is_usual else TimerJob.objects.using(database)
    tenant, scope = tenancy.current.prefix_for(model), IndexedScope("scope")
    start = tenant + model._meta.concrete_model._meta.label_lower
    own = timers.filter(GreaterThanOrEqual(scope, f"{start}:"), LessThan(scope, f"{start};"))
    own = own.filter(Exact(Substr("send_id", 1, 8), "_invoke."), finished_at=None)
    alive = set(own.values_list(Substr("send_id", 9), flat=True))
    for child in _child_models(model, slots):
        running = child._base_manager.using(database).filter(chart_status="active").order_by()
        alive.update(running.values_list(_before('","depth",', 0), flat=True))
    return alive


def _child_models(model: Any, slots: list[Slot]) -> set[Any]:
    found: set[Any] = {model_of(slot.target) for slot in slots if slot.kind == "child"}
    for invoke in (slot.invoke for slot in slots if slot.kind == "each"):
        each = model.chart_invokes[invoke.entry] if invoke.entry else invoke.what
        found.add(each._what._model_class() if isinstance(each._what, Child) else None)
    return found - {None}


def _before(pattern: str, gap: int) -> Any:
    """The visit that ends so many characters before the pattern, or null if that is not there."""
    at = NullIf(StrIndex("chart_data", Value(pattern)), 0)
    return Substr("chart_data", at - (gap + _VISIT), _VISIT, output_field=_TEXT)


def _joined(parts: list[When]) -> Any:
    texts = [Case(each, default=Value(""), output_field=_TEXT) for each in parts]
    return Func(
        Value(""), *texts, template="(%(expressions)s)", arg_joiner=" || ", output_field=_TEXT
    )


def _is_in(state: str) -> GreaterThan:
    padded = Func("chart_states", template="(' ' || %(expressions)s || ' ')", output_field=_TEXT)
    return GreaterThan(StrIndex(padded, Value(f" {state} ")), 0)


def _has(text: str) -> GreaterThan:
    return GreaterThan(StrIndex("chart_data", Value(text)), 0)


def _as_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))
