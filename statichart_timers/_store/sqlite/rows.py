"""Reading and writing one timer's row on SQLite."""

import json
from contextlib import AbstractContextManager
from datetime import UTC, datetime
from typing import Any

from django.db import transaction

from .. import clock
from ..base import NewTimer, Row, Store

JOBS = "statichart_timers_timerjob"


def as_text(moment: datetime) -> str:
    return str(clock.to_utc(moment).replace(tzinfo=None))


def from_text(text: str) -> datetime:
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


class WritesRows(Store):
    def now(self) -> datetime:
        if clock.virtual_now:
            return clock.virtual_now
        [(now,)] = self.query("SELECT strftime(%s, 'now')", ["%Y-%m-%d %H:%M:%f"])
        return from_text(now)

    def _path(self) -> str:
        """The database's file. It is empty for one in memory."""
        [(path,)] = self.query("SELECT file FROM pragma_database_list WHERE name = 'main'")
        return str(path)

    def _atomic(self) -> AbstractContextManager[None]:
        return transaction.atomic(self.connection.alias, savepoint=False)

    def _insert(self, timer: NewTimer, now: datetime, due_at: datetime) -> int:
        """Return the new id, or 0 if the dedup key is taken."""
        with self.connection.cursor() as cursor:
            cursor.execute(
                f"INSERT INTO {JOBS} ({', '.join(timer._fields)}, created_at, due_at, run_at) "
                f"VALUES ({'%s, ' * len(timer)}%s, %s, %s) ON CONFLICT (scope, ordinal) DO NOTHING",
                (*timer, as_text(now), as_text(due_at), as_text(due_at)),
            )
            return int(cursor.lastrowid) if cursor.rowcount else 0

    def _update(self, job_id: int, **columns: Any) -> None:
        values = [as_text(v) if isinstance(v, datetime) else v for v in columns.values()]
        assignments = ", ".join(f"{column} = %s" for column in columns)
        self.execute(f"UPDATE {JOBS} SET {assignments} WHERE id = %s", [*values, job_id])

    def _row(self, job_id: int) -> Row | None:
        with self.connection.cursor() as cursor:
            for values in cursor.execute(
                f"SELECT * FROM {JOBS} WHERE id = %s", [job_id]
            ).fetchall():
                row: Row = {
                    column: clock.for_host(v.replace(tzinfo=UTC)) if isinstance(v, datetime) else v
                    for (column, *_), v in zip(cursor.description, values, strict=True)
                }
                return {**row, "extras": row["extras"] and json.loads(row["extras"])}
        return None
