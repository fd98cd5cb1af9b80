"""Storing, cancelling and pruning timers on PostgreSQL."""

import json
from collections.abc import Iterator, Sequence
from datetime import UTC, timedelta
from typing import Any

from django.db import transaction

from .. import clock
from ..base import Armed, Arming, NewTimer, Once, Row, chosen_columns
from .routines import CallsRoutines, as_sql_text

_CHOSEN_BY_ARM = (
    *("id", "ordinal", "delay_ms", "state", "created_at", "due_at", "run_at", "suspended_at"),
    *("resumed_at", "key_scope", "chain_id", "leaves_mark"),
)
_ARMED = ", ".join(["armed_ids", "cancelled_ids", *(f"(job).{each}" for each in _CHOSEN_BY_ARM)])

# The most that `insert_many` sends in one statement.
_BATCH_TIMERS = 2000
_BATCH_BYTES = 2 * 2**20


class Scheduling(CallsRoutines):
    def insert(self, timer: NewTimer) -> Row | None:
        arguments = timer._asdict() | {"rank": timer.rank or None}
        [(job_id, key_scope, now)] = self.call("insert", "*", **arguments, now=clock.virtual_now)
        return job_id and chosen_columns(job_id, key_scope, now.replace(tzinfo=UTC), timer.delay_ms)

    def insert_many(self, timers: Sequence[NewTimer]) -> list[Row | None]:
        now = self.now()
        [(ids,)] = self.query(
            "SELECT array_agg(statichart_timers_next_id()) FROM generate_series(1, %s)",
            [len(timers)],
        )
        numbered = list(zip(timers, ids, strict=True))
        stored: dict[int, str | None] = {}
        with transaction.atomic(self.connection.alias, savepoint=False):
            # In key order, so that two callers with the same timers cannot deadlock.
            for batch in _as_json(sorted(numbered, key=lambda pair: pair[0][:2])):
                stored.update(self.call("insert_many", "*", timers=batch, now=now))
        return [
            chosen_columns(job_id, stored[job_id], now, timer.delay_ms)
            if job_id in stored
            else None
            for timer, job_id in numbered
        ]

    def find(self, keys: Sequence[tuple[str, int]]) -> list[int]:
        return [job_id for (job_id,) in self.call("find", "*", keys=json.dumps(keys))]

    def arm(
        self, timer: NewTimer, armings: list[Arming], once: Once | None, leaves_mark: bool
    ) -> Armed:
        shared = timer._asdict()
        del shared["scope"], shared["ordinal"], shared["id_from_author"], shared["rank"]
        in_order = sorted(armings, key=lambda arming: _lock_order(arming.scope))
        [(ids, cancelled_ids, *chosen)] = self.call(
            "arm",
            _ARMED,
            timers=json.dumps(in_order, default=as_sql_text),
            once=once,
            leaves_mark=leaves_mark or None,
            now=clock.virtual_now,
            **shared,
        )
        columns = dict(zip(_CHOSEN_BY_ARM, chosen, strict=True)) if chosen[0] else None
        return Armed(ids or [], cancelled_ids or [], columns)

    def newest(self, scope: str, send_id: str) -> int | None:
        [(job_id,)] = self.call("newest", "*", scope=scope, send_id=send_id)
        return job_id  # type: ignore[no-any-return]

    def nothing_is_due(self, scope: str) -> tuple[str, list[Any]]:
        return "NOT statichart_timers_has_due(%s, %s)", [scope, clock.virtual_now]

    def cancel(self, scopes: list[str], send_id: str) -> list[int]:
        scopes = sorted(scopes, key=_lock_order)
        [(ids,)] = self.call(
            "cancel", "cancelled_ids", scopes=scopes, send_id=send_id, now=clock.virtual_now
        )
        return ids or []

    def prune(self, older_than: timedelta, most: int) -> int:
        seconds = older_than.total_seconds()
        [(deleted,)] = self.call("prune", "*", seconds=seconds, most=most, now=clock.virtual_now)
        return int(deleted)


def _lock_order(scope: str) -> tuple[int, str]:
    """Bulk calls lock timers in one order, so that two of them do not deadlock.

    It is also the order of integer and UUID keys, in which a queryset gives its chunks.
    """
    return len(scope), scope


def _as_json(numbered: list[tuple[NewTimer, int]]) -> Iterator[str]:
    """The timers and their ids, in batches."""
    batch, size = [], 0
    for timer, job_id in numbered:
        batch.append((*timer[:-2], timer.payload.hex(), job_id))
        size += len(timer.payload)
        if len(batch) == _BATCH_TIMERS or size >= _BATCH_BYTES:
            yield json.dumps(batch)
            batch, size = [], 0
    if batch:
        yield json.dumps(batch)
