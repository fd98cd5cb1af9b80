"""Whether a row is stuck, and why. It is worked out from the row and its timers as they are.

Nothing is noted when a row gets stuck, since a deploy or a cancel does that without a step.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, Literal, NamedTuple

from django.db.models import Q, QuerySet
from django.db.models.lookups import In

from statichart_timers import CorruptPayload
from statichart_timers.models import TimerHost, TimerJob

from ..._internals import (
    HiddenRow,
    IndexedScope,
    batches,
    find_function_or_none,
    manager_for,
    rows_of,
    status_of,
    tenancy,
)
from .._interpreter.machine import Invocation
from .._invocations.failed import ENDED_BADLY, timers_of, unfinished_calls
from .._invocations.messages import DONE, FAILED, route_of
from .._invocations.scopes import invocation_scope, unfinished_under
from .._readers import read_chart
from .._storage.calls import Calls
from .._storage.chart_data import read_columns
from .slots import compare, presume_ended, slots_of

#: `why_stuck` tells which of the last three a "stopped" is.
Reason = Literal["not_started", "changed", "stopped", "failed", "cancelled", "child_gone"]
Running = tuple[Any, Invocation]  # with its row


class Stuck(NamedTuple):
    state: str
    #: What is invoked there.
    label: str
    reason: Reason
    #: The timer that has failed or was cancelled, unless it is pruned.
    timer: TimerJob | None = None
    invocation: Invocation | None = None


def why_stuck(row: Any) -> list[Stuck]:
    """It is empty for a healthy row."""
    found = [each for _, reasons in examine([row]) for each in reasons]
    return [_explained(row, each) if each.reason == "stopped" else each for each in found]


def examine(rows: Sequence[Any]) -> list[tuple[Any, list[Stuck]]]:
    """The stuck ones among a few rows of one model. It takes no lock, and only a few queries."""
    found: dict[Any, list[Stuck]] = defaultdict(list)
    running = []
    for row in rows:
        try:
            found[row], its_own = _compared(row)
        except Exception:  # from `get_chart` too. `timers_check` names such a row as unreadable.
            continue
        running += [(row, invocation, slot) for slot, invocation in its_own]
    busy = under_way([(row, invocation) for row, invocation, _ in running])
    for row, invocation, slot in running:
        if invocation.visit not in busy:
            found[row].append(Stuck(slot.state.id, slot.invoke.label, "stopped", None, invocation))
    suspects = [row for row, reasons in found.items() if reasons and _is_live(row)]
    return [(row, found[row]) for row in _unchanged(suspects)]


def _compared(row: Any) -> tuple[list[Stuck], list[Any]]:
    if row.chart_status != "active":
        return [], []
    machine = read_columns(row.timer_scope, row._machine_columns()).machine
    chart, entries = read_chart(row.get_chart(), row.chart_trusted), entries_of(row)
    if not machine.knows_ended:
        presume_ended(machine, chart, entries)
    running, stale, missing = compare(machine, slots_of(chart, machine.states, entries))
    found = [Stuck(each.state, each.target or each.kind, "changed") for each in stale]
    replaced = {each.state for each in stale}
    found += [
        Stuck(slot.state.id, slot.invoke.label, "not_started")
        for slot in missing
        if slot.state.id not in replaced
    ]
    if machine.moves and not found:
        found = [Stuck(state, "", "not_started") for state in machine.moves.values() if state]
    return found, running


def entries_of(row: Any) -> Any:
    return row._chart_owner_row().chart_invokes


def _is_live(row: Any) -> bool:
    """The timers of a soft-deleted row are discarded, and nobody waits for it."""
    with suppress(HiddenRow):
        return bool(status_of(row) == "active")
    return True


def _unchanged(rows: list[Any]) -> list[Any]:
    """A row that has taken a step since it was read may have ended the timers that were sought."""
    if not rows:
        return []
    stored = type(rows[0])._base_manager.using(rows[0]._state.db)
    now = dict(stored.filter(pk__in=[row.pk for row in rows]).values_list("pk", "chart_data"))
    return [row for row in rows if now.get(row.pk) == row.chart_data]


def under_way(running: Sequence[Running]) -> set[str]:
    """The visits for which something is still to happen.

    Work passes from a timer or a child to a message. Reading in that order cannot miss it.
    """
    if not running:
        return set()
    timers = manager_for(running[0][0]).all()
    busy = {*_with_timers(timers, running), *_with_children(timers.db, running)}
    for some in batches({row.timer_scope for row, each in running if each.visit not in busy}, 500):
        waiting = timers.filter(In(IndexedScope("scope"), some), finished_at=None)
        busy.update(visit for visit, _ in _last_messages(waiting))
    return busy


def _with_timers(timers: QuerySet[Any], running: Sequence[Running]) -> Iterator[str]:
    for some in batches([(row, each) for row, each in running if each.kind != "child"], 200):
        scopes, starts = [], []
        for row, each in some:
            own = invocation_scope(row.timer_scope, each.visit)
            if each.kind in ("each", "undo"):
                starts.append(own)
            else:
                scopes.append(row.timer_scope if each.kind == "timeout" else own)
        live = Q(In(IndexedScope("scope"), scopes), finished_at=None) | unfinished_under(starts)
        send_ids = set(timers.filter(live).values_list("send_id", flat=True).distinct())
        yield from (each.visit for _, each in some if each.send_id in send_ids)


def _with_children(database: str, running: Sequence[Running]) -> Iterator[str]:
    by_model: dict[str, dict[str, str]] = defaultdict(dict)
    for row, each in running:
        tenant = tenancy.current.prefix_in(row.timer_scope)
        for child in _children(row, each, database):
            by_model[child.partition(":")[0]][tenant + child] = each.visit
    for visits in by_model.values():
        for scopes in batches(visits, 500):
            with suppress(LookupError):  # their model is gone
                rows, keys = rows_of(scopes, database, TimerHost)
                active = set(rows.filter(chart_status="active").values_list("pk", flat=True))
                pairs = zip(scopes, keys, strict=True)
                yield from (visits[scope] for scope, key in pairs if key in active)


def _children(row: Any, invocation: Invocation, database: str) -> Iterable[str]:
    if invocation.kind == "each" and not invocation.target:
        return Calls(row.timer_scope, database).running_children(invocation.visit)
    return [invocation.target] if invocation.kind == "child" else []


def _last_messages(timers: QuerySet[Any]) -> Iterator[tuple[str, TimerJob]]:
    """Those that carry an invocation's result or failure, with its visit."""
    for job in timers.filter(kind="message", event__in=(DONE, FAILED)).order_by("pk"):
        with suppress(CorruptPayload):
            if (route := route_of(job.effect.data)) and route.visit and route.is_last:
                yield route.visit, job


def lost_messages(row: Any, invocation: Invocation, events: Collection[str]) -> QuerySet[Any]:
    """Its results or failures that the machine has not taken, and that will not be tried again."""
    timers = manager_for(row).filter(scope=row.timer_scope, state__in=ENDED_BADLY, event__in=events)
    ids = [job.pk for visit, job in _last_messages(timers) if visit == invocation.visit]
    return timers.filter(pk__in=ids)


def stopped_timers(row: Any, invocation: Invocation) -> QuerySet[Any]:
    """What has to run again. A function that has returned is not among them, but its result is."""
    if invocation.kind == "timeout":
        own = manager_for(row).filter(scope=row.timer_scope, send_id=invocation.send_id)
        return own.filter(state__in=ENDED_BADLY)
    results = lost_messages(row, invocation, [DONE])
    return results if results.exists() else unfinished_calls(row, invocation.visit)


def dismiss_alerts(row: Any, invocation: Invocation) -> None:
    """An operator has given it up. What may have left something to undo still needs a person."""
    failed: Any = lost_messages(row, invocation, [DONE, FAILED])
    failed.dismiss()
    function = find_function_or_none(invocation.target) if invocation.target else None
    if invocation.kind in ("function", "each") and not (function and function._undo):
        failed = timers_of(row, invocation.visit)
        failed.dismiss()


def _explained(row: Any, stuck: Stuck) -> Stuck:
    invocation: Any = stuck.invocation
    timers = stopped_timers(row, invocation).order_by("pk")
    if failed := timers.filter(state="failed").first():
        return stuck._replace(reason="failed", timer=failed)
    stopped = timers.first()
    if stopped is None and list(_children(row, invocation, timers.db)):
        return stuck._replace(reason="child_gone")
    has_failed = stopped is not None and lost_messages(row, invocation, [FAILED]).exists()
    return stuck._replace(reason="failed" if has_failed else "cancelled", timer=stopped)
