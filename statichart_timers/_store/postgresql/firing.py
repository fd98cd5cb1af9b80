"""Finding, claiming and ending attempts on PostgreSQL."""

import json
import secrets
from contextlib import AbstractContextManager, nullcontext
from datetime import UTC, timedelta
from functools import cache
from typing import Any

from django.db import DatabaseError, IntegrityError

from ..._conf import config
from .. import clock
from ..base import (
    SAVEPOINT,
    AttemptResult,
    Claim,
    ClaimLost,
    Lane,
    NewTimer,
    Row,
    Sweep,
    TimerFilter,
    Upcoming,
    limit_of,
)
from .routines import CallsRoutines, as_sql_text, given, select

_HELD = (
    *NewTimer._fields,
    *("id", "state", "created_at", "due_at", "run_at", "attempts", "attempted_at", "claim"),
    *("suspended_at", "finished_at", "discard_status", "last_error", "superseded", "in_batch"),
    *("resumed_at", "dismissed_at", "key_scope", "chain_id", "extras", "wait_until"),
    "leaves_mark",
    *("losses", "progress", "stored_checkpoint", "stored_result"),
)
_RECORDED = (
    *("id", "state", "attempts", "run_at", "finished_at", "discard_status", "last_error"),
    *("dismissed_at", "superseded", "resumed_at", "wait_until", "stored_result"),
)
_HELD_SQL = ", ".join(_HELD)
_RECORDED_SQL = ", ".join([*(f"(job).{column}" for column in _RECORDED), "follow_up_id"])
_CLAIM_LOST = "TM001"  # the SQLSTATE that the routines raise

# A batch holds its members' rows, and whoever has the lock that it wants may next want one of them.
# So it gives way, before PostgreSQL would look for a deadlock and perhaps end the other side.
_GIVE_WAY = "SET LOCAL lock_timeout = '250ms'"


class Firing(CallsRoutines):
    # A claim is held within the message that made it, so this only has to cover a stalled server.
    orphan_after = timedelta(seconds=1.5)
    _cursor: Any = None

    def firing(self) -> AbstractContextManager[bool]:
        return nullcontext(True)

    def upcoming(
        self, timer_filter: TimerFilter, within: float, again_in: float | None = None
    ) -> list[Upcoming]:
        rows = self.call(
            "upcoming",
            "*",
            within=within,
            again_in=again_in,
            queues=None if timer_filter.queues is None else list(timer_filter.queues),
            newer_than=timer_filter.newer_than,
            waits=None if timer_filter.waits is None else json.dumps(dict(timer_filter.waits)),
            limits=json.dumps({a: limit_of(a) for a in config().limited})
            if config().limited
            else None,
            **_filter_arguments(timer_filter),
        )
        return [Upcoming(Lane(*row[:-3]), row[-3], row[-2:]) for row in rows]

    def claim(self, sweep: Sweep) -> list[Row]:
        return self._claim(sweep, [], {})

    def start_next_delivery(self, claim: Claim, *, gives_way: bool) -> bool:
        """The same steps in one round trip."""
        is_cancelled = select("is_cancelled_late", "*", "id", "chain_id")
        give_way = self._outside_tests(_GIVE_WAY) if gives_way else []
        answers = self._send(
            [f"RELEASE SAVEPOINT {SAVEPOINT}", *give_way, f"SAVEPOINT {SAVEPOINT}", is_cancelled],
            {"id": claim.job_id, "chain_id": claim.chain_id},
            read=[is_cancelled],
        )
        return bool(answers[is_cancelled][0][0])

    def record(
        self, endings: list[tuple[Claim, AttemptResult]], gives_way: bool = False
    ) -> list[Row]:
        """One statement for those that were simply delivered, and one for all the others."""
        simple = [ending for ending in endings if _is_simply_delivered(*ending)]
        others = [ending for ending in endings if not _is_simply_delivered(*ending)]
        give_way = self._outside_tests(_GIVE_WAY) if gives_way else []
        changes: dict[int, Row] = {}
        for some in filter(None, [simple, others]):
            statement, arguments = _recording(some)
            rows = self._send([*give_way, statement], arguments, read=[statement])[statement]
            if some is simple:
                delivered = {"state": "delivered", "finished_at": rows[0][0]}
                changes.update((claim.job_id, delivered) for claim, _ in some)
            else:
                columns = (*_RECORDED, "follow_up_id")
                changes.update((row[0], dict(zip(columns, row, strict=True))) for row in rows)
        return [changes[claim.job_id] for claim, _ in endings]

    def record_and_claim_next(self, claim: Claim, result: AttemptResult, sweep: Sweep) -> list[Row]:
        """The same steps in one round trip. A lost claim raises, which stops the commit."""
        record, arguments = _recording([(claim, result)], read=False)
        first = [f"RELEASE SAVEPOINT {SAVEPOINT}", record, *self._outside_tests("COMMIT AND CHAIN")]
        return self._claim(sweep, first, arguments)

    def end_overruns(self, grace: float) -> None:
        self.call("end_overruns", "", grace=grace)

    def lease(self, sweep: Sweep, owner: str) -> list[Row]:
        scopes = sweep.timer_filter.scopes
        arguments = given(
            {
                **_sweep_arguments(sweep),
                "claim": secrets.randbits(63),
                "owner": owner,
                "runner": sweep.lane.runner,
                "batch_size": sweep.batch_size,
                "scopes": None if scopes is None else list(scopes),
                "skip_events": list(sweep.timer_filter.skip_events) or None,
                "now": clock.virtual_now,
            }
        )
        statement = select("take_lease", _HELD_SQL, *arguments)
        try:
            return _as_rows(self._send([statement], arguments, read=[statement])[statement])
        except IntegrityError:
            return []  # another worker has just claimed another timer under one of these keys

    def renew(self, owner: str, claims: list[Claim]) -> dict[int, str]:
        return dict(self.call("renew", "*", claims=json.dumps(claims))) if claims else {}

    def expired_leases(self) -> list[int]:
        return [token for (token,) in self.call("expired_leases", "*")]

    def name_connection(self, owner: str) -> None:
        self.query("SELECT set_config('application_name', %s, false)", [owner])

    def _outside_tests(self, statement: str) -> list[str]:
        return [] if self.in_outer_transaction else [statement]

    def _claim(self, sweep: Sweep, first: list[str], first_arguments: Row) -> list[Row]:
        shared = given(
            {
                "claim": secrets.randbits(63),
                "in_outer_transaction": self.in_outer_transaction or None,
            }
        )
        arguments = given(
            {
                **_sweep_arguments(sweep),
                "resting": sweep.resting or None,
                "batch_size": sweep.batch_size if sweep.batch_size > 1 else None,
                "unbatched_events": list(sweep.unbatched_events) or None,
                **_filter_arguments(sweep.timer_filter),
            }
        )
        claim = select("claim", "*", *shared, *arguments)
        hold = select("hold", _HELD_SQL, *shared, "grace")
        commit = self._outside_tests("COMMIT AND CHAIN")
        answers = self._send(
            [*first, claim, *commit, hold, f"SAVEPOINT {SAVEPOINT}"],
            {**first_arguments, **shared, **arguments, "grace": sweep.grace},
            read=[claim, hold],
        )
        if not answers[claim] or not answers[hold]:
            sweep.ran_dry = True
            return []
        [sweep.position] = answers[claim]
        return _as_rows(answers[hold])

    def _send(self, statements: list[str], arguments: Row, read: list[str]) -> dict[str, list[Any]]:
        """Send several statements as one message, and return the rows of those in `read`.

        One message runs on one server connection, even through PgBouncer.
        """
        answers = {}
        try:
            with self.connection.wrap_database_errors:
                cursor = self._message_cursor()
                cursor.execute(_message(*statements), arguments)
                for statement in statements:
                    if statement in read:
                        answers[statement] = cursor.fetchall()
                    cursor.nextset()
        except DatabaseError as error:
            if getattr(error.__cause__, "sqlstate", None) == _CLAIM_LOST:
                raise ClaimLost from None
            raise
        return answers

    def _message_cursor(self) -> Any:
        """A cursor that is given the same text again keeps its converters, so this one is kept."""
        import psycopg  # an extra

        self.connection.ensure_connection()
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


def _filter_arguments(timer_filter: TimerFilter) -> Row:
    return {
        "scopes": None if timer_filter.scopes is None else list(timer_filter.scopes),
        "closed": timer_filter.closed() or None,
        "skip_events": list(timer_filter.skip_events) or None,
        "now": clock.virtual_now,
    }


def _sweep_arguments(sweep: Sweep) -> Row:
    limit = limit_of(delivery := sweep.lane.delivery)
    return {
        "queue": sweep.lane.queue,
        "delivery": delivery,
        "rank": sweep.lane.rank or None,
        "run_at": sweep.position[0],
        "id": sweep.position[1],
        "wait": sweep.timer_filter.wait_for(delivery) or None,
        "due_by": sweep.due_by,
        "limit": limit and json.dumps(limit),
    }


def _as_rows(held: list[Any]) -> list[Row]:
    rows = [dict(zip(_HELD, values, strict=True)) for values in held]
    for row in rows:
        row["extras"] = row["extras"] and json.loads(row["extras"])
    return rows


def _is_simply_delivered(claim: Claim, result: AttemptResult) -> bool:
    return result.state == "delivered" and claim.chain_id is None and result.returned is None


def _recording(endings: list[tuple[Claim, AttemptResult]], read: bool = True) -> tuple[str, Row]:
    """A statement and its arguments. Either all of them were simply delivered, or none was."""
    if _is_simply_delivered(*endings[0]):
        routine, columns = "record_delivered", "*"
        # Many times quicker than psycopg's own spelling of a list.
        ids = "{" + ",".join([str(claim.job_id) for claim, _ in endings]) + "}"
        tokens = "{" + ",".join({str(claim.token) for claim, _ in endings}) + "}"
        arguments: Row = {"ids": ids, "tokens": tokens}
    else:
        routine, columns = "record", _RECORDED_SQL
        results = [claim._asdict() | result._asdict() for claim, result in endings]
        arguments = {"results": json.dumps(results, default=as_sql_text)}
    if clock.virtual_now:
        arguments["now"] = clock.virtual_now
    return select(routine, columns if read else "", *arguments), arguments
