"""Writing and reading the steps of a row that has `chart_history`.

They are in the database of the row's timers, which is the one that a cluster prunes.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, Literal, get_args

from django.apps import apps
from django.db.models import QuerySet
from django.utils import timezone

from statichart_timers import Event, InvalidTimer, parse_duration

from ..._internals import printable, tenancy
from .._errors import ChartError
from .._interpreter.machine import Microstep
from .._invocations.messages import route_of

APP = "statichart_timers.contrib.statemachine"

Cause = Literal[
    "start", "send", "timer", "post", "invocation", "parent", "move", "retry", "unexpected"
]
#: In place of a cause, for an entry that tells the admin how a function or an undo ended.
Outcome = Literal["returned", "all returned", "failed", "undone", "undo failed"]


@dataclass(frozen=True)
class ChartStep:
    """One set of transitions that a machine has taken, from `row.chart_steps()`.

    `event` is `None` for the first entry and for eventless transitions. `exited` and `entered` are
    ids of states. `cause` says what woke the machine: its `"start"`, a `"send"`, a `"timer"`, a
    `"post"`, an `"invocation"` of its own, a `"parent"` that ended it, or an operator's `"move"`
    or `"retry"`. With `"unexpected"`, no transition was taken: the posted `event` was discarded.
    """

    at: datetime
    event: str | None
    exited: tuple[str, ...]
    entered: tuple[str, ...]
    cause: Cause


def kept_for(model: Any) -> timedelta:
    """Read `chart_history`, and raise `ChartError` if no steps can be kept."""
    label = model._meta.label
    if model.chart_history is None:
        raise ChartError(f'{label} keeps no steps. Give it a chart_history, such as "90d".')
    if not apps.is_installed(APP):
        raise ChartError(
            f"{label} has a chart_history, which needs a table. Add {APP!r} to INSTALLED_APPS, "
            "and run migrate."
        )
    try:
        return parse_duration(model.chart_history, field=f"{label}.chart_history")
    except InvalidTimer as error:
        raise ChartError(str(error)) from None


def cause_of(event: Event) -> Cause:
    """The cause of the step that a timer takes."""
    route = route_of(event.data)
    if route is None or route.target:
        return "timer"
    if route.visit is None:
        return "post"
    is_timeout = event.send_id == f"_invoke.{route.visit}"
    return "timer" if is_timeout else "invocation"


def record(row: Any, taken: Sequence[Microstep], cause: Cause) -> None:
    """Call it in the step's transaction, under the row's lock."""
    if row.chart_history is None or not taken:
        return
    entries = [
        {
            "event": printable(step.event or ""),  # a wildcard takes any name, even one with NUL
            "exited": " ".join(step.exited),
            "entered": " ".join(step.entered),
            "cause": cause,
        }
        for step in taken
    ]
    _add(row, entries)


def record_outcome(row: Any, function: str, outcome: Outcome, error_type: str = "") -> None:
    """Call it in the transaction that ends the function. An error's message may be a secret."""
    if row.chart_history is not None:
        _add(row, [{"event": function, "cause": outcome, "error_type": printable(error_type)}])


def _add(row: Any, entries: list[dict[str, str]]) -> None:
    now = timezone.now()
    expires_at = now + kept_for(type(row))
    with _table_of(row) as (steps, scope):
        steps.bulk_create(
            steps.model(scope=scope, at=now, expires_at=expires_at, **entry) for entry in entries
        )


def entries_of(row: Any, start: int = 0, end: int | None = None) -> list[Any]:
    """Steps and outcomes, newest first. Ids give the order, since servers' clocks may differ."""
    kept_for(type(row))
    with _table_of(row) as (steps, scope):
        return list(steps.filter(scope=scope).order_by("-id")[start:end])


def steps_of(row: Any) -> list[ChartStep]:
    """Oldest first."""
    return [
        ChartStep(
            step.at,
            step.event or None,
            tuple(step.exited.split()),
            tuple(step.entered.split()),
            step.cause,
        )
        for step in reversed(entries_of(row))
        if step.cause not in get_args(Outcome)
    ]


def forget(*, instance: Any, **_: Any) -> None:
    """A receiver of `post_delete`. By then no step of the row can still be under way."""
    if instance.chart_history is not None and apps.is_installed(APP):
        with _table_of(instance) as (steps, scope):
            steps.filter(scope=scope).delete()


@contextmanager
def _table_of(row: Any) -> Iterator[tuple[QuerySet[Any], str]]:
    """The table that holds the row's steps, and the row's scope as that table has it."""
    model = apps.get_model("statichart_timers_charts", "StoredStep")
    scope, database = row.timer_scope, row.timers.all().db
    # A row that all tenants share has one history, in the public schema.
    with tenancy.current.entered(scope, database):
        yield model.objects.using(database), scope.removeprefix(tenancy.current.prefix_for(model))
