"""Installing the routines, and calling them. The SQL files in this folder are their only source.

They are PL/pgSQL because Django's cursors prepare nothing, and a function keeps its plans. A kept
plan must suit a table that was empty when the plan was made. So each statement is written to fit
one index alone, and `INDEXES_ONLY` switches the planner's other choices off:

- `substring(scope, 1)` is the scope. Only the partial indexes that are built on this spelling match
  it. The dedup key's index, which also holds a scope's finished timers, does not.
- `concat(state)` is the state, spelt so that no partial index matches.

`p_now` is NULL except under a `TimerClock`. `unused := f()` is a quicker `PERFORM f()`.
"""

import hashlib
from datetime import UTC, datetime
from functools import cache
from importlib.resources import files
from typing import Any

from django.db import transaction
from django.db.backends.base.base import BaseDatabaseWrapper

from ..._core import states
from ..._core.limits import MAX_CALLER_ORDINAL
from .. import clock
from ..base import LEAVE_MARKS, Row, Store

#: What stands for each of these words in the SQL files.
_WORDS = {
    "READY": states.READY,
    "PENDING": states.PENDING,
    "COMMITTED": states.COMMITTED,
    "PRUNABLE": states.PRUNABLE,
    "LEAVE_MARKS": LEAVE_MARKS.format("id = ANY (ids)"),
    "MAX_CALLER_ORDINAL": MAX_CALLER_ORDINAL,
    "INDEXES_ONLY": "SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off "
    "SET enable_hashjoin = off SET enable_mergejoin = off SET jit = off "
    "SET plan_cache_mode = force_generic_plan",
}
_INSTALLED = r"""
    SELECT oid::regprocedure::text, obj_description(oid, 'pg_proc') FROM pg_proc
    WHERE proname LIKE 'statichart\_timers\_%' AND pronamespace = (
        SELECT relnamespace FROM pg_class WHERE oid = to_regclass('statichart_timers_timerjob'))
"""


@cache
def source() -> str:
    names = "scheduling.sql", "firing.sql", "limits.sql", "leases.sql"
    text = "".join((files(__package__) / name).read_text("utf-8") for name in names)
    for word, value in _WORDS.items():
        text = text.replace(f"${word}", str(value))
    return text


def install(connection: BaseDatabaseWrapper) -> None:
    """Install today's routines, and drop any others. No other database has routines.

    Each carries a checksum of the source, so that a `migrate` with nothing new changes nothing.
    """
    if connection.vendor != "postgresql":
        return
    checksum = hashlib.sha256(source().encode()).hexdigest()
    with connection.cursor() as cursor:
        comments = [comment for _, comment in _installed(cursor)]
        if comments != [checksum] * source().count("CREATE FUNCTION"):
            with transaction.atomic(connection.alias):
                uninstall(connection)
                cursor.execute(source())
                for signature, _ in _installed(cursor):
                    cursor.execute(f"COMMENT ON FUNCTION {signature} IS '{checksum}'")


def uninstall(connection: BaseDatabaseWrapper) -> None:
    if connection.vendor == "postgresql":
        with connection.cursor() as cursor:
            if signatures := [signature for signature, _ in _installed(cursor)]:
                cursor.execute(f"DROP FUNCTION {', '.join(signatures)}")


def _installed(cursor: Any) -> list[tuple[str, str | None]]:
    cursor.execute(_INSTALLED)
    return list(cursor.fetchall())


class CallsRoutines(Store):
    def now(self) -> datetime:
        if clock.virtual_now:
            return clock.virtual_now
        [(now,)] = self.query("SELECT statement_timestamp() AT TIME ZONE 'UTC'")
        return now.replace(tzinfo=UTC)  # type: ignore[no-any-return]

    def call(self, routine: str, columns: str, /, **arguments: Any) -> list[Any]:
        arguments = given(arguments)
        return self.query(select(routine, columns, *arguments), arguments)


def given(arguments: Row) -> Row:
    """Leave out each `None`, which is the routine's default. Each parameter takes time."""
    return {name: value for name, value in arguments.items() if value is not None}


@cache
def select(routine: str, columns: str, *arguments: str) -> str:
    """A call with named parameters: `... FROM statichart_timers_prune(p_most => %(most)s)`."""
    named = ", ".join(f"p_{argument} => %({argument})s" for argument in arguments)
    return f"SELECT {columns} FROM statichart_timers_{routine}({named})"


def as_sql_text(value: datetime | bytes) -> str:
    """What JSON lacks, as PostgreSQL reads it."""
    return value.isoformat() if isinstance(value, datetime) else f"\\x{value.hex()}"
