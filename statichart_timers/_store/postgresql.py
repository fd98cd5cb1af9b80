"""Timers on PostgreSQL. The statements themselves are in `routines.sql`."""

import json
import re
import secrets
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from datetime import UTC, datetime, timedelta
from importlib.resources import files
from typing import Any

from django.db import DatabaseError, transaction

from . import clock
from .base import (
    SAVEPOINT,
    AttemptResult,
    ClaimLost,
    NewTimer,
    Row,
    Store,
    Sweep,
    TimerFilter,
    Upcoming,
    chosen_columns,
)

_COLUMNS = (
    *NewTimer._fields,
    *("id", "state", "created_at", "due_at", "run_at", "attempts", "attempted_at", "claim"),
    *("suspended_at", "finished_at", "discard_status", "last_error", "superseded"),
)
_ARMED = ("id", "ordinal", "delay_ms", "state", "created_at", "due_at", "run_at", "suspended_at")
_RECORDED = ("state", "attempts", "run_at", "finished_at", "discard_status", "last_error")
_CLAIM_LOST = "TM001"
_BATCH = 2000

_ARM = f"""
    SELECT (job).{", (job).".join(_ARMED)}, cancelled_ids
    FROM statichart_timers_arm(%s, %s, %s, %s, %s, %s, %s, %s, %s, %s, %s, %s)
"""
_RECORD = "statichart_timers_record(%s, %s, %s, %s, %s, %s, %s, %s, %s)"
_CLAIM = "SELECT * FROM statichart_timers_claim(%s, %s, %s, %s, %s, %s, %s, %s, %s, %s)"
_HOLD = f"SELECT {', '.join(_COLUMNS)} FROM statichart_timers_hold(%s, %s, %s)"
# OFFSET keeps this a probe of the index, whatever the statistics say.
_STORED = """
    SELECT id FROM statichart_timers_timerjob
    WHERE scope = t ->> 0 AND ordinal = (t ->> 1)::bigint OFFSET 0
"""
_INSERT_MANY = f"""
    INSERT INTO statichart_timers_timerjob (
        id, scope, ordinal, send_id, event, queue, delivery, timeout, delay_ms, id_from_author,
        payload, created_at, due_at, run_at)
    SELECT (t ->> 10)::bigint, t ->> 0, (t ->> 1)::bigint, t ->> 2, t ->> 3, t ->> 4, t ->> 5,
        (t ->> 6)::float8, (t ->> 7)::bigint, (t ->> 8)::boolean, decode(t ->> 9, 'hex'),
        %(now)s, due_at, due_at
    FROM jsonb_array_elements(%(timers)s::jsonb) AS t,
        LATERAL (SELECT %(now)s + (t ->> 7)::bigint * interval '1 millisecond' AS due_at) AS due
    WHERE NOT EXISTS ({_STORED})  -- for the reason in statichart_timers_insert
    ON CONFLICT (scope, ordinal) DO NOTHING
    RETURNING id
"""


class PostgreSQLStore(Store):
    # A claim is held within the message that made it, so this only has to cover a stalled server.
    orphan_after = timedelta(seconds=1.5)

    def install(self) -> None:
        for statement in re.findall(r"CREATE OR REPLACE .*?\$\$;", _routines(), re.DOTALL):
            self.execute(statement)

    def uninstall(self) -> None:
        for name in re.findall(r"CREATE OR REPLACE FUNCTION (\w+)", _routines()):
            self.execute(f"DROP FUNCTION IF EXISTS {name}")

    def now(self) -> datetime:
        if clock.virtual_now:
            return clock.virtual_now
        [(now,)] = self.query("SELECT statement_timestamp() AT TIME ZONE 'UTC'")
        return now.replace(tzinfo=UTC)  # type: ignore[no-any-return]

    def insert(self, timer: NewTimer) -> Row | None:
        [(job_id, now)] = self.query(
            "SELECT * FROM statichart_timers_insert(%s, %s, %s, %s, %s, %s, %s, %s, %s, %s, %s)",
            (*timer, clock.virtual_now),
        )
        return chosen_columns(job_id, now.replace(tzinfo=UTC), timer.delay_ms) if job_id else None

    def insert_many(self, timers: Sequence[NewTimer]) -> list[Row | None]:
        now = self.now()
        [(ids,)] = self.query(
            "SELECT array_agg(nextval('statichart_timers_timerjob_id_seq')) "
            "FROM generate_series(1, %s)",
            [len(timers)],
        )
        # In key order, so that two callers with the same timers cannot deadlock.
        rows = sorted(
            (
                (*timer[:-1], timer.payload.hex(), job_id)
                for timer, job_id in zip(timers, ids, strict=True)
            ),
            key=lambda row: row[:2],
        )
        stored = set[int]()
        with transaction.atomic(self.connection.alias, savepoint=False):
            for start in range(0, len(rows), _BATCH):
                batch = {"now": now, "timers": json.dumps(rows[start : start + _BATCH])}
                stored.update(job_id for (job_id,) in self.query(_INSERT_MANY, batch))
        return [
            chosen_columns(job_id, now, timer.delay_ms) if job_id in stored else None
            for timer, job_id in zip(timers, ids, strict=True)
        ]

    def find(self, keys: Sequence[tuple[str, int]]) -> list[int]:
        found = self.query(
            f"SELECT id FROM jsonb_array_elements(%s::jsonb) AS t, LATERAL ({_STORED}) AS stored",
            [json.dumps(keys)],
        )
        return [job_id for (job_id,) in found]

    def arm(self, timer: NewTimer, at: datetime | None, once: bool) -> tuple[Row | None, list[int]]:
        for *job, cancelled_ids in self.query(
            _ARM, (timer.scope, *timer[2:], at, once, clock.virtual_now)
        ):
            return dict(zip(_ARMED, job, strict=True)), cancelled_ids or []
        return None, []

    def cancel(self, scope: str, send_id: str) -> list[int]:
        cancelled = self.query(
            "SELECT cancelled_id FROM statichart_timers_cancel(%s, %s, NULL, %s)",
            (scope, send_id, clock.virtual_now),
        )
        return [job_id for (job_id,) in cancelled]

    def firing(self) -> AbstractContextManager[bool]:
        return nullcontext(True)

    def upcoming(self, timer_filter: TimerFilter, within: float, most: int) -> list[Upcoming]:
        found = self.query(
            "SELECT * FROM statichart_timers_upcoming(%s, %s, %s, %s, %s, %s)",
            (
                _array(timer_filter.queues),
                *_scopes_and_waits(timer_filter),
                within,
                most,
                clock.virtual_now,
            ),
        )
        return [Upcoming(*row) for row in found]

    def claim(self, sweep: Sweep) -> Row | None:
        return self._claim(sweep, [], [])

    def record(self, job_id: int, claim: int, result: AttemptResult) -> Row | None:
        for row in self.query(
            f"SELECT {', '.join(_RECORDED)} FROM {_RECORD}",
            (job_id, claim, *result, clock.virtual_now, False),
        ):
            return dict(zip(_RECORDED, row, strict=True))
        return None

    def record_and_claim_next(
        self, job_id: int, claim: int, result: AttemptResult, sweep: Sweep
    ) -> Row | None:
        """The same steps in one round trip. A lost claim raises, which stops the commit."""
        try:
            return self._claim(
                sweep,
                [f"RELEASE SAVEPOINT {SAVEPOINT}", f"SELECT FROM {_RECORD}", *self._commit],
                [job_id, claim, *result, clock.virtual_now, True],
            )
        except DatabaseError as error:
            if getattr(error.__cause__, "sqlstate", None) == _CLAIM_LOST:
                raise ClaimLost from None
            raise

    @property
    def _commit(self) -> list[str]:
        return [] if self.in_outer_transaction else ["COMMIT AND CHAIN"]

    def _claim(self, sweep: Sweep, first: list[str], first_params: list[Any]) -> Row | None:
        """One message runs on one server connection, even through PgBouncer."""
        from psycopg import ClientCursor  # a message of several statements cannot bind parameters

        claim, alone = secrets.randbits(63), not self.in_outer_transaction
        statements = [*first, _CLAIM, *self._commit, _HOLD, f"SAVEPOINT {SAVEPOINT}"]
        params = [
            *first_params,
            *(claim, sweep.queue, *sweep.after, sweep.due_by, sweep.resting),
            *(*_scopes_and_waits(sweep.timer_filter), clock.virtual_now, alone),
            *(claim, alone, sweep.grace),
        ]
        with self.connection.wrap_database_errors:
            cursor = ClientCursor(self.connection.connection)
            cursor.execute("; ".join(statements), params)
            answers = {}
            for statement in statements:
                if statement in (_CLAIM, _HOLD):
                    answers[statement] = cursor.fetchone()
                cursor.nextset()
        position, held = answers[_CLAIM], answers[_HOLD]
        if position is None or held is None:
            return None
        sweep.after = position
        return dict(zip(_COLUMNS, held, strict=True))

    def end_overruns(self, grace: float) -> None:
        self.execute(
            """
            SELECT pg_terminate_backend(pid) FROM pg_stat_activity
            WHERE usename = current_user AND application_name = ANY (ARRAY(
                SELECT 'timer ' || id || ' claim ' || claim FROM statichart_timers_timerjob
                WHERE state = 'executing'
                    AND attempted_at + (timeout + %s) * interval '1 second' < clock_timestamp()))
            """,
            [grace],
        )

    def prune(self, older_than: timedelta, most: int) -> int:
        [(deleted,)] = self.query(
            "SELECT statichart_timers_prune(%s, %s, %s)",
            (older_than.total_seconds(), most, clock.virtual_now),
        )
        return int(deleted)


def _routines() -> str:
    return (files(__package__) / "sql" / "0001_initial.sql").read_text("utf-8")


def _array(names: Sequence[str] | None) -> list[str] | None:
    return None if names is None else list(names)


def _scopes_and_waits(timer_filter: TimerFilter) -> tuple[list[str] | None, str | None]:
    return _array(timer_filter.scopes), None if timer_filter.waits is None else json.dumps(
        dict(timer_filter.waits)
    )
