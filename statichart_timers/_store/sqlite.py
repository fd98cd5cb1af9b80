"""Timers on SQLite. Its single writer settles every race that PostgreSQL needs locks for.

Instants are stored as UTC text. States are written into the statements, since SQLite uses a
partial index only when a statement repeats its condition to the letter.
"""

import json
import secrets
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from datetime import UTC, datetime, timedelta
from itertools import islice
from typing import Any, NamedTuple

from django.core.files import locks
from django.db import transaction

from .._core.durations import whole_milliseconds
from .._core.limits import MAX_CALLER_ORDINAL
from .._core.states import COMMITTED, FINISHED, PENDING, PRUNABLE, READY
from . import clock
from .base import (
    SAVEPOINT,
    AttemptResult,
    Claim,
    FollowUp,
    NewTimer,
    Row,
    Store,
    Sweep,
    TimerFilter,
    Upcoming,
    chosen_columns,
)

_JOBS = "statichart_timers_timerjob"
_CANCEL_REQUESTED = f"""EXISTS (
    SELECT 1 FROM statichart_timers_latecancel AS late
    WHERE job_id = {_JOBS}.id OR late.chain_id = {_JOBS}.chain_id)"""
_KEY = "SUBSTR(scope, 1) = %(scope)s AND send_id = %(send_id)s"
_UNDER_KEY = f"""
    {_KEY}
    AND (finished_at IS NULL OR (state = 'failed' AND NOT superseded)) AND NOT {_CANCEL_REQUESTED}
"""
_WAIT = """CASE WHEN %(waits)s IS NULL THEN 0 ELSE (
    SELECT value FROM json_each(%(waits)s) WHERE key IN (delivery, '') ORDER BY key DESC LIMIT 1
) END"""
_TAKEABLE = f"""run_at <= %(until)s AND (
    {_WAIT} = 0 OR (julianday(%(until)s) - julianday(run_at)) * 86400 >= {_WAIT})"""
_NEXT_FREE = f"""
    SELECT id, scope, CAST(run_at AS text), {_WAIT} FROM {_JOBS} AS due
    INDEXED BY statichart_timers_due
    WHERE state IN {READY} AND queue = %(queue)s AND (run_at, id) >= (%(position)s, %(id)s)
        AND {_TAKEABLE}
        AND scope NOT IN (SELECT value FROM json_each(%(passed)s))
        AND (%(scopes)s IS NULL OR scope IN (SELECT value FROM json_each(%(scopes)s)))
        AND scope NOT IN (SELECT scope FROM {_JOBS} WHERE state = 'executing')
    ORDER BY run_at, id LIMIT 1
"""
_HEAD = f"""
    SELECT {_TAKEABLE}, id, delivery, timeout, state = 'scheduled' OR attempted_at IS NULL
    FROM {_JOBS} INDEXED BY statichart_timers_pending
    WHERE scope = %(scope)s AND queue = %(queue)s AND state IN {PENDING} AND state <> 'suspended'
    ORDER BY run_at, id LIMIT 1
"""

# A writer that waits for SQLite's lock looks again every 100 ms, and can miss the short gaps
# between deliveries for ever. So a long spell of firing ends with a gap that it cannot miss.
_LONG_SPELL = 0.4
_GAP = 0.11


class _Head(NamedTuple):
    """The first pending timer of a scope."""

    found_at: tuple[str, int]  # where the sweep was when it met the scope
    id: int
    delivery: str
    timeout: float | None
    can_join_batch: bool


def as_text(moment: datetime) -> str:
    return str(clock.to_utc(moment).replace(tzinfo=None))


def _from_text(text: str) -> datetime:
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


class SQLiteStore(Store):
    # Whoever is `firing` knows that nobody else is, so any executing timer is an orphan.
    orphan_after = timedelta(0)

    def now(self) -> datetime:
        if clock.virtual_now:
            return clock.virtual_now
        [(now,)] = self.query("SELECT strftime(%s, 'now')", ["%Y-%m-%d %H:%M:%f"])
        return _from_text(now)

    def insert(self, timer: NewTimer) -> Row | None:
        return self.insert_many([timer])[0]

    def insert_many(self, timers: Sequence[NewTimer]) -> list[Row | None]:
        with self._atomic():
            now = self.now()
            return [
                chosen_columns(job_id, now, timer.delay_ms) if job_id else None
                for timer in timers
                for job_id in [self._insert(timer, now, now + _milliseconds(timer.delay_ms))]
            ]

    def find(self, keys: Sequence[tuple[str, int]]) -> list[int]:
        sql = f"SELECT id FROM {_JOBS} WHERE scope = %s AND ordinal = %s"
        return [job_id for key in keys for (job_id,) in self.query(sql, key)]

    def arm(
        self, timer: NewTimer, at: datetime | None, once: bool, extras: dict[str, Any] | None
    ) -> tuple[Row | None, list[int]]:
        key = {"scope": timer.scope, "send_id": timer.send_id}
        with self._atomic():
            if once and self.newest(**key):
                return None, []
            now = self.now()
            due_at = at or now + _milliseconds(timer.delay_ms)
            timer = timer._replace(delay_ms=max(0, whole_milliseconds(due_at - now)))
            standing = self.query(
                f"SELECT id, ordinal > {MAX_CALLER_ORDINAL} AND attempted_at IS NULL, "
                "state IN ('suspended', 'executing') AND suspended_at IS NOT NULL "
                f"FROM {_JOBS} WHERE {_UNDER_KEY}",
                key,
            )
            job_id = next((each for each, movable, _ in standing if movable), None)
            # AUTOINCREMENT never gives an id twice, which makes it a source of ordinals.
            job_id = job_id or self._insert(timer._replace(ordinal=0), now, due_at)
            timer = timer._replace(ordinal=MAX_CALLER_ORDINAL + job_id)
            suspended = any(is_suspended for _, _, is_suspended in standing)
            self._update(
                job_id,
                **timer._asdict(),
                due_at=due_at,
                run_at=due_at,
                state="suspended" if suspended else "scheduled",
                suspended_at=now if suspended else None,
                extras=extras and json.dumps(extras),
                chain_id=timer.ordinal if extras and "series" in extras else None,
            )
            return self._row(job_id), self._cancel(key, spare=job_id)

    def newest(self, scope: str, send_id: str) -> int | None:
        newest = f"SELECT max(id) FROM {_JOBS} WHERE {_KEY} AND finished_at"
        found = self.query(
            f"{newest} IS NULL UNION ALL {newest} IS NOT NULL", {"scope": scope, "send_id": send_id}
        )
        return max((job_id for (job_id,) in found if job_id), default=None)

    def cancel(self, scope: str, send_id: str) -> list[int]:
        with self._atomic():
            return self._cancel({"scope": scope, "send_id": send_id}, spare=None)

    @contextmanager
    def firing(self) -> Iterator[bool]:
        """One process fires at a time: the one that holds a lock on a file beside the database."""
        [(path,)] = self.query("SELECT file FROM pragma_database_list WHERE name = 'main'")
        if self.in_outer_transaction or not path:
            yield True
            return
        with open(f"{path}-timers", "ab") as lock_file:
            if not locks.lock(lock_file, locks.LOCK_EX | locks.LOCK_NB):
                yield False
                return
            began = time.monotonic()
            try:
                yield True
                if time.monotonic() - began > _LONG_SPELL:
                    time.sleep(_GAP)
            finally:
                locks.unlock(lock_file)

    def upcoming(self, timer_filter: TimerFilter, within: float, most: int) -> list[Upcoming]:
        now = self.now()
        found = []
        for queue in self._queues() if timer_filter.queues is None else timer_filter.queues:
            search = _search(timer_filter, queue, now + timedelta(seconds=within))
            after, passed = ("", 0), list[str]()
            while len(passed) < most and (free := self._next_free(search, after, passed)):
                job_id, scope, position, wait = free
                seconds = (_from_text(position) - now).total_seconds() + wait
                found.append(Upcoming(job_id, queue, seconds, position))
                after = position, job_id
                passed.append(scope)
        return found

    def claim(self, sweep: Sweep) -> list[Row]:
        now = self.now()
        search = _search(sweep.timer_filter, sweep.queue, min(now, sweep.due_by or now))
        heads = self._free_heads(search, sweep.after, list(sweep.resting))
        first = next(heads, None)
        if first is None:
            # Commit the delivery before this one now, so that a refused commit is blamed on it.
            self._commit()
            sweep.ran_dry = True
            return []
        sweep.after = first.found_at
        size = sweep.batch_sizes.get(first.delivery, 1) if first.can_join_batch else 1
        # The look ahead is bounded, since the queue may hold a backlog of another delivery.
        nearby = islice(heads, 4 * size)
        alike = (
            head.id
            for head in nearby
            if head.can_join_batch
            and (head.delivery, head.timeout) == (first.delivery, first.timeout)
        )
        return self._take([first.id, *islice(alike, size - 1)], now)

    def record(self, claim: Claim, result: AttemptResult) -> Row | None:
        with self._atomic():
            job = self._row(claim.job_id)
            if job is None or (job["state"], job["claim"]) != ("executing", claim.token):
                return None  # the fence
            committed = result.state in COMMITTED
            can_be_cancelled = not committed or result.follow_up
            if can_be_cancelled and self.cancel_requested(claim.job_id, claim.chain_id):
                state = result.state if committed else "cancelled"
                result = result._replace(state=state, delay_ms=None, dismiss=False, follow_up=None)
            if result.state in READY and _was_suspended_meanwhile(job):
                result = result._replace(state="suspended")
            now = clock.for_host(utc := self.now())
            changes = {
                "state": result.state,
                "attempts": job["attempts"] - result.refund,
                "finished_at": now if result.state in FINISHED else None,
                "discard_status": result.discard_status,
                "last_error": result.error or job["last_error"],
                "resumed_at": job["resumed_at"],
            }
            if result.delay_ms is not None:
                changes["run_at"] = clock.for_host(utc + _milliseconds(result.delay_ms))
            if result.dismiss:
                changes.update(dismissed_at=now, superseded=True)
            chain_id = None if result.follow_up else job["chain_id"]
            self._update(claim.job_id, claim=None, chain_id=chain_id, **changes)
            follow_up_id = result.follow_up and self._insert_follow_up(job, result.follow_up, utc)
            return {**changes, "follow_up_id": follow_up_id}

    def prune(self, older_than: timedelta, most: int) -> int:
        expired = f"""
            SELECT id FROM {_JOBS}
            WHERE state IN {FINISHED} AND state IN {PRUNABLE} AND finished_at <= %(before)s
            UNION ALL
            SELECT id FROM {_JOBS} INDEXED BY statichart_timers_dismissed
            WHERE dismissed_at <= %(before)s AND state = 'failed'
            LIMIT %(most)s
        """
        before = as_text(self.now() - older_than)
        if not self.query(expired, {"before": before, "most": 1}):
            return 0  # an idle cluster takes no write lock
        with self.connection.cursor() as cursor:
            cursor.execute(
                f"DELETE FROM {_JOBS} WHERE id IN ({expired})", {"before": before, "most": most}
            )
            return int(cursor.rowcount)

    def _atomic(self) -> AbstractContextManager[None]:
        return transaction.atomic(self.connection.alias, savepoint=False)

    def _commit(self) -> None:
        if not self.in_outer_transaction:
            self.execute("COMMIT")
            self.execute("BEGIN IMMEDIATE")

    def _insert(self, timer: NewTimer, now: datetime, due_at: datetime) -> int:
        """Return the new id, or 0 if the dedup key is taken."""
        with self.connection.cursor() as cursor:
            cursor.execute(
                f"INSERT INTO {_JOBS} ({', '.join(timer._fields)}, created_at, due_at, run_at) "
                f"VALUES ({'%s, ' * len(timer)}%s, %s, %s) ON CONFLICT (scope, ordinal) DO NOTHING",
                (*timer, as_text(now), as_text(due_at), as_text(due_at)),
            )
            return int(cursor.lastrowid) if cursor.rowcount else 0

    def _insert_follow_up(self, job: Row, follow_up: FollowUp, now: datetime) -> int:
        due_at = follow_up.due_at or now
        timer = NewTimer(*(job[column] for column in NewTimer._fields))._replace(
            ordinal=0,
            delay_ms=max(0, whole_milliseconds(due_at - now)),
            payload=follow_up.payload or job["payload"],
        )
        job_id = self._insert(timer, now, due_at)
        suspended = _was_suspended_meanwhile(job)
        self._update(
            job_id,
            ordinal=-MAX_CALLER_ORDINAL - job_id,  # for the reason in statichart_timers_record_v2
            extras=json.dumps(follow_up.extras),
            chain_id=job["chain_id"] or job["id"],
            state="suspended" if suspended else "scheduled",
            suspended_at=job["suspended_at"] if suspended else None,
        )
        return job_id

    def _update(self, job_id: int, **columns: Any) -> None:
        values = [as_text(v) if isinstance(v, datetime) else v for v in columns.values()]
        assignments = ", ".join(f"{column} = %s" for column in columns)
        self.execute(f"UPDATE {_JOBS} SET {assignments} WHERE id = %s", [*values, job_id])

    def _row(self, job_id: int) -> Row | None:
        with self.connection.cursor() as cursor:
            for values in cursor.execute(
                f"SELECT * FROM {_JOBS} WHERE id = %s", [job_id]
            ).fetchall():
                row: Row = {
                    column: clock.for_host(v.replace(tzinfo=UTC)) if isinstance(v, datetime) else v
                    for (column, *_), v in zip(cursor.description, values, strict=True)
                }
                return {**row, "extras": row["extras"] and json.loads(row["extras"])}
        return None

    def _cancel(self, key: dict[str, str], spare: int | None) -> list[int]:
        cancelled = []
        for job_id, state in self.query(f"SELECT id, state FROM {_JOBS} WHERE {_UNDER_KEY}", key):
            if state == "executing":
                self.execute(
                    "INSERT INTO statichart_timers_latecancel (job_id, chain_id) "
                    f"SELECT id, coalesce(chain_id, id) FROM {_JOBS} WHERE id = %s",
                    [job_id],
                )
            elif state == "failed":
                self._update(job_id, superseded=True)
            elif job_id != spare:
                self._update(job_id, state="cancelled", finished_at=self.now())
                cancelled.append(job_id)
        return cancelled

    def _queues(self) -> Iterator[str]:
        """Hop through the index from one queue to the next."""
        sql = (
            f"SELECT queue FROM {_JOBS} INDEXED BY statichart_timers_due "
            f"WHERE state IN {READY} AND queue > %s ORDER BY queue LIMIT 1"
        )
        queue = ""
        while found := self.query(sql, [queue]):
            [(queue,)] = found
            yield queue

    def _next_free(self, search: Row, after: tuple[str, int], passed: list[str]) -> Any:
        place = {"position": after[0], "id": after[1], "passed": json.dumps(passed)}
        return next(iter(self.query(_NEXT_FREE, {**search, **place})), None)

    def _free_heads(
        self, search: Row, after: tuple[str, int], passed: list[str]
    ) -> Iterator[_Head]:
        """Walk the due timers, and give the first timer of each scope that is not executing."""
        seen = set[str]()
        while free := self._next_free(search, after, passed):
            seen_id, scope, position, _ = free
            after = position, seen_id + 1
            if scope in seen:
                passed.append(scope)  # only now, because each query reads the whole list
                continue
            seen.add(scope)
            [(takeable, *columns)] = self.query(_HEAD, {**search, "scope": scope})
            if takeable:
                yield _Head((position, seen_id), *columns)

    def _take(self, ids: list[int], now: datetime) -> list[Row]:
        token = secrets.randbits(63) * (-1 if len(ids) > 1 else 1)
        self.execute(
            f"UPDATE {_JOBS} SET state = 'executing', claim = %s, attempted_at = %s, "
            "attempts = attempts + 1 WHERE id IN (SELECT value FROM json_each(%s))",
            [token, as_text(now), json.dumps(ids)],
        )
        self._commit()
        self.execute(f"SAVEPOINT {SAVEPOINT}")
        return [
            {**job, "superseded": self.cancel_requested(job["id"], job["chain_id"])}
            for job in map(self._row, ids)
            if job
        ]


def _was_suspended_meanwhile(executing: Row) -> bool:
    return executing["chain_id"] is not None and executing["suspended_at"] is not None


def _milliseconds(count: int) -> timedelta:
    return timedelta(milliseconds=count)


def _search(timer_filter: TimerFilter, queue: str, until: datetime) -> Row:
    return {
        "queue": queue,
        "until": as_text(until),
        "scopes": None if timer_filter.scopes is None else json.dumps(list(timer_filter.scopes)),
        "waits": None if timer_filter.waits is None else json.dumps(dict(timer_filter.waits)),
    }
