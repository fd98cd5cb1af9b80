"""Storing, cancelling and pruning timers on SQLite."""

import hashlib
import json
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any

from ..._core.durations import whole_milliseconds
from ..._core.limits import MAX_CALLER_ORDINAL
from ..._core.states import FINISHED, PRUNABLE
from ..base import Armed, Arming, NewTimer, Once, Row, chosen_columns
from .rows import JOBS, WritesRows, as_text

_CANCEL_REQUESTED = f"""EXISTS (
    SELECT 1 FROM statichart_timers_latecancel AS late
    WHERE job_id = {JOBS}.id OR late.chain_id = {JOBS}.chain_id)"""
_KEY = "SUBSTR(scope, 1) = %(scope)s AND send_id = %(send_id)s"
_UNDER_KEY = f"""
    {_KEY}
    AND (finished_at IS NULL OR (state = 'failed' AND NOT superseded)) AND NOT {_CANCEL_REQUESTED}
"""
_NOTHING_IS_DUE = f"""NOT EXISTS (
    SELECT 1 FROM {JOBS} WHERE SUBSTR(scope, 1) = %s
        AND finished_at IS NULL AND state <> 'suspended' AND run_at <= %s)"""


class Scheduling(WritesRows):
    def insert(self, timer: NewTimer) -> Row | None:
        return self.insert_many([timer])[0]

    def insert_many(self, timers: Sequence[NewTimer]) -> list[Row | None]:
        with self._atomic():
            now = self.now()
            any_is_freed = bool(self.query("SELECT 1 FROM statichart_timers_freedscope LIMIT 1"))
            return [self._schedule(timer, now, any_is_freed) for timer in timers]

    def find(self, keys: Sequence[tuple[str, int]]) -> list[int]:
        sql = f"SELECT id FROM {JOBS} WHERE scope = %s AND ordinal = %s"
        return [job_id for key in keys for (job_id,) in self.query(sql, key)]

    def arm(
        self, timer: NewTimer, armings: list[Arming], once: Once | None, leaves_mark: bool
    ) -> Armed:
        ids, cancelled_ids = [], []
        with self._atomic():
            now = self.now()
            for arming in armings:
                key = {"scope": arming.scope, "send_id": timer.send_id}
                if not (once and self._refuses(key, once)):
                    ids.append(self._arm(timer, arming, key, now, leaves_mark))
                    cancelled_ids += self._cancel(key, spare=ids[-1])
            return Armed(ids, cancelled_ids, self._row(ids[0]) if len(ids) == 1 else None)

    def nothing_is_due(self, scope: str) -> tuple[str, list[Any]]:
        return _NOTHING_IS_DUE, [scope, as_text(self.now())]

    def newest(self, scope: str, send_id: str) -> int | None:
        newest = f"SELECT max(id) FROM {JOBS} WHERE {_KEY} AND finished_at"
        found = self.query(
            f"{newest} IS NULL UNION ALL {newest} IS NOT NULL", {"scope": scope, "send_id": send_id}
        )
        return max((job_id for (job_id,) in found if job_id), default=None)

    def cancel(self, scopes: list[str], send_id: str) -> list[int]:
        with self._atomic():
            keys = ({"scope": scope, "send_id": send_id} for scope in scopes)
            return [job_id for key in keys for job_id in self._cancel(key, spare=None)]

    def prune(self, older_than: timedelta, most: int) -> int:
        expired = f"""
            SELECT id FROM {JOBS}
            WHERE state IN {FINISHED} AND state IN {PRUNABLE} AND finished_at <= %(before)s
            UNION ALL
            SELECT id FROM {JOBS} INDEXED BY statichart_timers_dismissed
            WHERE dismissed_at <= %(before)s AND state = 'failed'
            LIMIT %(most)s
        """
        before = as_text(self.now() - older_than)
        if not self.query(expired, {"before": before, "most": 1}):
            return 0  # an idle cluster takes no write lock
        with self._atomic():
            ids = [job_id for (job_id,) in self.query(expired, {"before": before, "most": most})]
            self.leave_marks(ids)
            self.execute(f"DELETE FROM {JOBS} WHERE id IN ({', '.join(map(str, ids))})")
            return len(ids)

    def _schedule(self, timer: NewTimer, now: datetime, any_is_freed: bool) -> Row | None:
        if not (job_id := self._insert(timer, now, now + timedelta(milliseconds=timer.delay_ms))):
            return None
        if key_scope := self._key_scope(timer.scope) if any_is_freed else None:
            self._update(job_id, key_scope=key_scope)
        return chosen_columns(job_id, key_scope, now, timer.delay_ms)

    def _key_scope(self, scope: str) -> str | None:
        """As the routine `statichart_timers_key_scope` has it."""
        starts = [scope, *(scope.partition(end)[0] + end for end in ":/")]
        sql = "SELECT max(id) FROM statichart_timers_freedscope WHERE start IN (%s, %s, %s)"
        [(freed,)] = self.query(sql, starts)
        return hashlib.sha256(f"{freed}#{scope}".encode()).hexdigest() if freed else None

    def _refuses(self, key: dict[str, str], once: Once) -> bool:
        if once == "series":
            live = "finished_at IS NULL AND +chain_id IS NOT NULL"
            sql = f"SELECT extras FROM {JOBS} WHERE {_UNDER_KEY} AND {live}"
            return any("series" in json.loads(extras) for (extras,) in self.query(sql, key))
        marks = "statichart_timers_mark"
        if self.query(
            f"SELECT 1 FROM {marks} WHERE scope = %(scope)s AND send_id = %(send_id)s", key
        ):
            return True
        if is_used := bool(self.newest(**key)):
            self.execute(
                f"INSERT INTO {marks} (scope, send_id) VALUES (%(scope)s, %(send_id)s)", key
            )
        return is_used

    def _arm(
        self, timer: NewTimer, arming: Arming, key: dict[str, str], now: datetime, leaves_mark: bool
    ) -> int:
        due_at = arming.due_at or now + timedelta(milliseconds=timer.delay_ms)
        timer = timer._replace(
            scope=arming.scope,
            delay_ms=max(0, whole_milliseconds(due_at - now)),
            payload=arming.payload or timer.payload,
        )
        extras = arming.extras
        standing = self.query(
            f"SELECT id, ordinal > {MAX_CALLER_ORDINAL} AND attempted_at IS NULL, "
            "state IN ('suspended', 'executing') AND suspended_at IS NOT NULL "
            f"FROM {JOBS} WHERE {_UNDER_KEY}",
            key,
        )
        job_id = next((each for each, movable, _ in standing if movable), None)
        mark = {"leaves_mark": leaves_mark} if leaves_mark or not job_id else {}
        # AUTOINCREMENT never gives an id twice, which makes it a source of ordinals.
        job_id = job_id or self._insert(timer._replace(ordinal=0), now, due_at)
        timer = timer._replace(ordinal=MAX_CALLER_ORDINAL + job_id)
        suspended = any(is_suspended for _, _, is_suspended in standing)
        self._update(
            job_id,
            **timer._asdict(),
            **mark,
            due_at=due_at,
            run_at=due_at,
            state="suspended" if suspended else "scheduled",
            suspended_at=now if suspended else None,
            extras=extras and json.dumps(extras),
            chain_id=timer.ordinal if extras and "series" in extras else None,
        )
        return job_id

    def _cancel(self, key: dict[str, str], spare: int | None) -> list[int]:
        cancelled = []
        for job_id, state in self.query(f"SELECT id, state FROM {JOBS} WHERE {_UNDER_KEY}", key):
            if state == "executing":
                self.execute(
                    "INSERT INTO statichart_timers_latecancel (job_id, chain_id) "
                    f"SELECT id, coalesce(chain_id, id) FROM {JOBS} WHERE id = %s",
                    [job_id],
                )
            elif state == "failed":
                self._update(job_id, superseded=True)
            elif job_id != spare:
                self._update(job_id, state="cancelled", finished_at=self.now())
                cancelled.append(job_id)
        return cancelled
