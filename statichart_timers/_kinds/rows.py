"""Locking a timer's row, and handing the event to it if it is still live."""

import time
from collections.abc import Callable
from typing import Any

from django.db import OperationalError, connections, transaction
from django.db.models import QuerySet

from .._core.delivery import Answer, Discarded, PutBack, RowIsLocked, as_answer, keeps_writes
from .._store import store_for
from .._store.transaction import AttemptTransaction, is_lock_conflict
from .._worker import rates
from .._worker.current import current_timer
from ..models._hidden import HiddenRows, status_of

#: Seconds to wait for a locked row. A busy row is never free for long, so it takes a place in line.
LOCK_WAIT = 0.5
#: After a wait in vain, this process waits for no row for so long. Many rows may be locked.
NO_WAIT_FOR = 1.0
_no_wait_until = 0.0

#: Gives the event to a row or a text key.
Receiver = Callable[[Any], object]


def hand_over(target: Any, receive: Receiver, hidden_rows: HiddenRows | None = None) -> Answer:
    return refusal(target, hidden_rows) or as_answer(receive(target))


def refusal(target: Any, hidden_rows: HiddenRows | None = None) -> Answer | None:
    """Why the current timer is not to be handed to this row or key, if it is not."""
    if target is None:
        return Discarded("terminated")
    if (status := status_of(target, hidden_rows)) != "active":
        return Discarded(status)
    if (job := current_timer()) is None:
        return None
    # Asked only now that the row is locked, so that a cancel by whoever locked it first is seen.
    # A long function locks none, and its claim has just asked.
    if job._long_attempt is None and job.cancel_requested():
        return Discarded("superseded")
    return PutBack() if rates.is_too_late(job, "with its row") else None


def hand_to_locked_row(
    rows: QuerySet[Any],
    timers_database: str,
    receive: Receiver,
    hidden_rows: HiddenRows | None = None,
) -> Answer:
    if rows.db == timers_database:
        with transaction.atomic(rows.db, savepoint=False):
            return _lock_and_hand_over(rows, receive, hidden_rows)
    # A row on another database gets a transaction there, which commits before the timer's.
    with AttemptTransaction(connections[rows.db]) as on_other:
        answer = _lock_and_hand_over(rows, receive, hidden_rows)
        callbacks = on_other.take_callbacks()
        if not keeps_writes(answer):
            transaction.set_rollback(True, using=rows.db)
            return answer
    # They wait for the timer's commit, or one that raised would have the delivery repeated.
    for callback in callbacks:
        transaction.on_commit(callback, using=timers_database)
    return answer


def _lock_and_hand_over(
    rows: QuerySet[Any], receive: Receiver, hidden_rows: HiddenRows | None
) -> Answer:
    features, rows = connections[rows.db].features, rows.order_by()
    # The weaker lock still excludes every other writer, and lets foreign keys be checked.
    no_key = features.has_select_for_no_key_update
    skips = features.has_select_for_update_skip_locked
    found: list[Any] | None = list(rows.select_for_update(no_key=no_key, skip_locked=skips))
    if not found and skips and rows.exists():
        found = _wait_for(rows.select_for_update(no_key=no_key))
    if found is None:
        return RowIsLocked()
    return hand_over(next(iter(found), None), receive, hidden_rows)


def _wait_for(locked: QuerySet[Any]) -> list[Any] | None:
    """`None` if the row stays locked. A batch holds other rows, so it does not wait."""
    global _no_wait_until
    job, is_postgresql = current_timer(), connections[locked.db].vendor == "postgresql"
    if (job and job.in_batch) or time.monotonic() < _no_wait_until or not is_postgresql:
        return None
    store, set_timeout = store_for(locked.db), "SELECT set_config('lock_timeout', %s, true)"
    [(usual,)] = store.query("SHOW lock_timeout")
    try:
        with transaction.atomic(locked.db):
            store.query(set_timeout, [f"{LOCK_WAIT}s"])
            found = list(locked)
            store.query(set_timeout, [usual])
    except OperationalError as error:
        if not is_lock_conflict(error):
            raise
        _no_wait_until = time.monotonic() + NO_WAIT_FOR
        return None
    return found
