"""Giving the rows of a batch to their `@batch_handler` together."""

from typing import Any

from django.db import connections

from .._core.delivery import Answer, Discarded, RowIsLocked
from .._core.effects import SendDelayed, event_with_key
from .._store import store_for
from ..models import TimerHost, TimerJob
from ..models._handlers import batch_events_of, call_batch_handler, handlers_of
from ..models._hidden import status_of
from ..models._scopes import model_of, rows_of


def takes_batches(scope: str, event: str, timers_database: str) -> bool:
    """Whether the scope's model has a batch handler for `event` that can be called directly."""
    model: Any = model_of(scope)
    if model is None or not issubclass(model, TimerHost) or event not in batch_events_of(model):
        return False
    # An `on_timer` of the host's own has to see every event.
    if not getattr(model.on_timer, "only_dispatches", False):
        return False
    rows, _ = rows_of([scope], timers_database, TimerHost)
    return rows.db == timers_database


def deliver_together(jobs: list[TimerJob], effects: list[SendDelayed]) -> list[Answer]:
    """The timers all have one model and one event, and each has a row of its own."""
    database = jobs[0]._state.db or ""
    rows, keys = rows_of([job.scope for job in jobs], database, TimerHost)
    no_key = connections[database].features.has_select_for_no_key_update
    locked = rows.order_by().select_for_update(no_key=no_key, skip_locked=True)
    by_key = {row.pk: row for row in locked}
    # Asked only now that the rows are locked, so that a cancel by an earlier holder is seen.
    cancelled = store_for(database).cancelled_late_among([job.pk for job in jobs])
    present = set(rows.values_list("pk", flat=True)) if len(by_key) < len(jobs) else set()
    answers: dict[int, Answer] = {}
    fired = {}
    for job, effect, key in zip(jobs, effects, keys, strict=True):
        # `pop`, because two stored scopes can spell the key of one row.
        if (row := by_key.pop(key, None)) is None:
            answers[job.pk] = RowIsLocked() if key in present else Discarded("terminated")
        elif (status := status_of(row)) != "active":
            answers[job.pk] = Discarded(status)
        elif job.pk in cancelled:
            answers[job.pk] = Discarded("superseded")
        else:
            fired[job.pk] = row, event_with_key(job.scope, effect, job.idempotency_key)
    if fired:
        model: type = rows.model
        handler = getattr(model, handlers_of(model)[jobs[0].event])
        answers.update(zip(fired, call_batch_handler(handler, list(fired.values())), strict=True))
    return [answers[job.pk] for job in jobs]
