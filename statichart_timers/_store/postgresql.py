"""Timers on PostgreSQL. Most of the statements are routines: see `sql/routines.sql`."""

import json
import secrets
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from datetime import UTC, datetime, timedelta
from functools import cache
from typing import Any

from django.db import DatabaseError, transaction

from . import clock
from .base import (
    SAVEPOINT,
    Arming,
    AttemptResult,
    Claim,
    ClaimLost,
    NewTimer,
    Row,
    Store,
    Sweep,
    TimerFilter,
    Upcoming,
    chosen_columns,
)

_HELD = (
    *NewTimer._fields,
    *("id", "state", "created_at", "due_at", "run_at", "attempts", "attempted_at", "claim"),
    *("suspended_at", "finished_at", "discard_status", "last_error", "superseded"),
    *("resumed_at", "dismissed_at", "key_scope", "chain_id", "extras"),
)
_ARMED = (
    *("id", "ordinal", "delay_ms", "state", "created_at", "due_at", "run_at", "suspended_at"),
    *("resumed_at", "key_scope", "chain_id"),
)
_RECORDED = (
    *("state", "attempts", "run_at", "finished_at", "discard_status", "last_error"),
    *("dismissed_at", "superseded", "resumed_at"),
)
_CLAIM_LOST = "TM001"  # the SQLSTATE that the routines raise

# The most that `insert_many` sends in one statement.
_BATCH_TIMERS = 2000
_BATCH_BYTES = 2 * 2**20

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
    _cursor: Any = None

    def now(self) -> datetime:
        if clock.virtual_now:
            return clock.virtual_now
        [(now,)] = self.query("SELECT statement_timestamp() AT TIME ZONE 'UTC'")
        return now.replace(tzinfo=UTC)  # type: ignore[no-any-return]

    def insert(self, timer: NewTimer) -> Row | None:
        [row] = self._call("insert", ("new_id", "now_utc"), timer._asdict())
        if row["new_id"] is None:
            return None
        return chosen_columns(row["new_id"], row["now_utc"].replace(tzinfo=UTC), timer.delay_ms)

    def insert_many(self, timers: Sequence[NewTimer]) -> list[Row | None]:
        now = self.now()
        [(ids,)] = self.query(
            "SELECT array_agg(statichart_timers_next_id()) FROM generate_series(1, %s)",
            [len(timers)],
        )
        numbered = list(zip(timers, ids, strict=True))
        stored = set[int]()
        with transaction.atomic(self.connection.alias, savepoint=False):
            # In key order, so that two callers with the same timers cannot deadlock.
            for batch in _as_json(sorted(numbered, key=lambda pair: pair[0][:2])):
                inserted = self.query(_INSERT_MANY, {"now": now, "timers": batch})
                stored.update(job_id for (job_id,) in inserted)
        return [
            chosen_columns(job_id, now, timer.delay_ms) if job_id in stored else None
            for timer, job_id in numbered
        ]

    def find(self, keys: Sequence[tuple[str, int]]) -> list[int]:
        found = self.query(
            f"SELECT id FROM jsonb_array_elements(%s::jsonb) AS t, LATERAL ({_STORED}) AS stored",
            [json.dumps(keys)],
        )
        return [job_id for (job_id,) in found]

    def arm(
        self, timer: NewTimer, at: datetime | None, once: bool, extras: dict[str, Any] | None
    ) -> tuple[Row | None, list[int]]:
        arguments = timer._asdict() | _given(at=at, once=once, extras=extras and json.dumps(extras))
        del arguments["ordinal"]
        for row in self._call("arm_v2", ("cancelled_ids",), arguments, of_job=_ARMED):
            return row, row.pop("cancelled_ids") or []
        return None, []

    def arm_many(
        self, timer: NewTimer, armings: list[Arming], once: bool
    ) -> tuple[list[int], list[int]]:
        arguments = timer._asdict()
        del arguments["scope"], arguments["ordinal"], arguments["delay_ms"]
        arguments |= {"timers": json.dumps(armings, default=_as_sql_text), "once": once}
        [row] = self._call("arm_many", ("armed_ids", "cancelled_ids"), arguments)
        return row["armed_ids"] or [], row["cancelled_ids"] or []

    def cancel_many(self, scopes: list[str], send_id: str) -> list[int]:
        arguments = {"scopes": json.dumps([[scope] for scope in scopes]), "send_id": send_id}
        [row] = self._call("cancel_many", ("cancelled_ids",), arguments)
        return row["cancelled_ids"] or []

    def newest(self, scope: str, send_id: str) -> int | None:
        arguments = {"scope": scope, "send_id": send_id, "except": None}
        [(job_id,)] = self.query(f"SELECT {_routine('newest', *arguments)}", arguments)
        return job_id  # type: ignore[no-any-return]

    def cancel(self, scope: str, send_id: str) -> list[int]:
        arguments = {"scope": scope, "send_id": send_id, "except": None}
        rows = self._call("cancel_v2", ("cancelled_id",), arguments)
        return [row["cancelled_id"] for row in rows if row["cancelled_id"]]

    def firing(self) -> AbstractContextManager[bool]:
        return nullcontext(True)

    def upcoming(self, timer_filter: TimerFilter, within: float, most: int) -> list[Upcoming]:
        rows = self._call(
            "upcoming",
            ("next_id", "next_queue", "seconds", "next_position"),
            {"queues": _array(timer_filter.queues), "within": within, "most": most}
            | _scopes_and_waits(timer_filter),
        )
        return [
            Upcoming(row["next_id"], row["next_queue"], row["seconds"], row["next_position"])
            for row in rows
        ]

    def claim(self, sweep: Sweep) -> list[Row]:
        return self._claim(sweep, [], {})

    def start_next_delivery(self, claim: Claim) -> bool:
        """The same steps in one round trip."""
        is_cancelled = f"SELECT {_routine('is_cancelled_late', 'id', 'chain_id')}"
        answers = self._send(
            [f"RELEASE SAVEPOINT {SAVEPOINT}", f"SAVEPOINT {SAVEPOINT}", is_cancelled],
            {"id": claim.job_id, "chain_id": claim.chain_id},
            read=[is_cancelled],
        )
        return bool(answers[is_cancelled][0][0])

    def record(self, claim: Claim, result: AttemptResult) -> Row | None:
        arguments = _record_arguments(claim, result, raise_if_lost=False)
        rows = self._call("record_v2", ("follow_up_id",), arguments, of_job=_RECORDED)
        return rows[0] if rows else None

    def record_many(self, endings: list[tuple[Claim, AttemptResult]]) -> list[Row]:
        """One statement for those that were simply delivered, and one for all the others."""
        if len(endings) == 1:
            return super().record_many(endings)
        delivered, others = [], []
        for claim, result in endings:
            if _is_simply_delivered(result):
                delivered.append(claim.job_id)
            else:
                others.append(_record_arguments(claim, result, raise_if_lost=False))
        changes: dict[int, Row] = {}
        if delivered:
            arguments = {"ids": _id_array(delivered), "claim": endings[0][0].token}
            [row] = self._call("record_delivered", ("recorded", "finished"), arguments)
            if row["recorded"] < len(delivered):
                raise ClaimLost
            changes = {
                pk: {"state": "delivered", "finished_at": row["finished"]} for pk in delivered
            }
        if others:
            arguments = {"results": json.dumps(others, default=_as_sql_text)}
            rows = self._call("record_many", ("follow_up_id",), arguments, ("id", *_RECORDED))
            if len(rows) < len(others):
                raise ClaimLost
            changes.update((row["id"], row) for row in rows)
        return [changes[claim.job_id] for claim, _ in endings]

    def record_and_claim_next(self, claim: Claim, result: AttemptResult, sweep: Sweep) -> list[Row]:
        """The same steps in one round trip. A lost claim raises, which stops the commit."""
        if _is_simply_delivered(result):
            routine, arguments = "record_quickly", {"id": claim.job_id, "claim": claim.token}
        else:
            routine, arguments = "record_v2", _record_arguments(claim, result, raise_if_lost=True)
        record = _routine(routine, *arguments, "now", prefix="done_")
        try:
            return self._claim(
                sweep,
                [f"RELEASE SAVEPOINT {SAVEPOINT}", f"SELECT FROM {record}", *self._commit],
                {f"done_{name}": value for name, value in arguments.items()}
                | {"done_now": clock.virtual_now},
            )
        except DatabaseError as error:
            if getattr(error.__cause__, "sqlstate", None) == _CLAIM_LOST:
                raise ClaimLost from None
            raise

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
        arguments = {"seconds": older_than.total_seconds(), "most": most, "now": clock.virtual_now}
        [(deleted,)] = self.query(f"SELECT {_routine('prune_v2', *arguments)}", arguments)
        return int(deleted)

    def _call(
        self, routine: str, columns: tuple[str, ...], arguments: Row, of_job: tuple[str, ...] = ()
    ) -> list[Row]:
        """Call a routine, and read these columns of its result and of the `job` in its result."""
        arguments = {**arguments, "now": clock.virtual_now}
        rows = self.query(_select(routine, columns, of_job, *arguments), arguments)
        return [dict(zip(columns + of_job, row, strict=True)) for row in rows]

    @property
    def _commit(self) -> list[str]:
        return [] if self.in_outer_transaction else ["COMMIT AND CHAIN"]

    def _claim(self, sweep: Sweep, first: list[str], first_arguments: Row) -> list[Row]:
        arguments = {
            "claim": secrets.randbits(63),
            "queue": sweep.queue,
            "run_at": sweep.after[0],
            "id": sweep.after[1],
            "owns_transaction": not self.in_outer_transaction,
        } | _given(
            due_by=sweep.due_by,
            resting=sweep.resting or None,
            now=clock.virtual_now,
            batch_sizes=json.dumps(sweep.batch_sizes) if sweep.batch_sizes else None,
            **_scopes_and_waits(sweep.timer_filter),
        )
        claim = _select("claim_v2", ("next_position", "next_id"), (), *arguments)
        hold = _select("hold_v2", _HELD, (), "claim", "owns_transaction", "grace")
        answers = self._send(
            [*first, claim, *self._commit, hold, f"SAVEPOINT {SAVEPOINT}"],
            {**first_arguments, **arguments, "grace": sweep.grace},
            read=[claim, hold],
        )
        if not answers[claim] or not answers[hold]:
            sweep.ran_dry = True
            return []
        [sweep.after] = answers[claim]
        rows = [dict(zip(_HELD, held, strict=True)) for held in answers[hold]]
        for row in rows:
            row["extras"] = row["extras"] and json.loads(row["extras"])
        return rows

    def _send(self, statements: list[str], arguments: Row, read: list[str]) -> dict[str, list[Any]]:
        """Send several statements as one message, and return the rows of those in `read`.

        One message runs on one server connection, even through PgBouncer.
        """
        answers = {}
        with self.connection.wrap_database_errors:
            cursor = self._message_cursor()
            cursor.execute(_message(*statements), arguments)
            for statement in statements:
                if statement in read:
                    answers[statement] = cursor.fetchall()
                cursor.nextset()
        return answers

    def _message_cursor(self) -> Any:
        """A cursor that is given the same text again keeps its converters, so this one is kept."""
        import psycopg  # an extra

        driver = self.connection.connection
        if self._cursor is None or self._cursor.connection is not driver:
            # A message of several statements cannot bind its parameters on the server.
            self._cursor = psycopg.ClientCursor(driver)
            if self.connection.timezone is UTC:
                # The driver's own reader gives the same values as Django's, ten times as fast.
                oid = psycopg.adapters.types["timestamptz"].oid
                reader: Any = psycopg.adapters.get_loader(oid, psycopg.pq.Format.TEXT)
                self._cursor.adapters.register_loader(oid, reader)
        return self._cursor


@cache
def _message(*statements: str) -> str:
    return "; ".join(statements)


@cache
def _routine(name: str, *arguments: str, prefix: str = "") -> str:
    """A call with named parameters: `statichart_timers_prune_v2(p_most => %(most)s, ...)`."""
    named = ", ".join(f"p_{argument} => %({prefix}{argument})s" for argument in arguments)
    return f"statichart_timers_{name}({named})"


@cache
def _select(name: str, columns: tuple[str, ...], of_job: tuple[str, ...], *arguments: str) -> str:
    selected = ", ".join([*columns, *(f"(job).{column}" for column in of_job)])
    return f"SELECT {selected} FROM {_routine(name, *arguments)}"


def _given(**arguments: Any) -> Row:
    """Leave out what the routine has as its default. Each parameter that is sent takes time."""
    return {
        name: value for name, value in arguments.items() if value is not None and value is not False
    }


def _is_simply_delivered(result: AttemptResult) -> bool:
    return result.state == "delivered" and result.follow_up is None


def _record_arguments(claim: Claim, result: AttemptResult, *, raise_if_lost: bool) -> Row:
    follow_up = result.follow_up
    return {
        "id": claim.job_id,
        "claim": claim.token,
        "state": result.state,
        "raise_if_lost": raise_if_lost,
    } | _given(
        chain_id=claim.chain_id,
        delay_ms=result.delay_ms,
        refund=result.refund,
        discard_status=result.discard_status or None,
        error=result.error,
        dismiss=result.dismiss,
        next_extras=follow_up and json.dumps(follow_up.extras),
        next_due_at=follow_up and follow_up.due_at,
        next_payload=follow_up and follow_up.payload,
    )


def _as_json(numbered: list[tuple[NewTimer, int]]) -> Iterator[str]:
    """The timers and their ids in batches, each as `_INSERT_MANY` reads it."""
    batch, size = [], 0
    for timer, job_id in numbered:
        batch.append((*timer[:-1], timer.payload.hex(), job_id))
        size += len(timer.payload)
        if len(batch) == _BATCH_TIMERS or size >= _BATCH_BYTES:
            yield json.dumps(batch)
            batch, size = [], 0
    if batch:
        yield json.dumps(batch)


def _as_sql_text(value: datetime | bytes) -> str:
    """What JSON lacks, as PostgreSQL reads it."""
    return value.isoformat() if isinstance(value, datetime) else f"\\x{value.hex()}"


def _id_array(ids: list[int]) -> str:
    """Many times quicker than psycopg's own spelling of a list."""
    return f"{{{','.join(map(str, ids))}}}"


def _array(names: Sequence[str] | None) -> list[str] | None:
    return None if names is None else list(names)


def _scopes_and_waits(timer_filter: TimerFilter) -> Row:
    waits = timer_filter.waits
    return {
        "scopes": _array(timer_filter.scopes),
        "waits": None if waits is None else json.dumps(dict(waits)),
    }
