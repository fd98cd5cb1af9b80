"""Pauses, and limits on rate and concurrency, on SQLite. PostgreSQL's are in its limits.sql."""

import sys
from datetime import UTC, datetime, timedelta

from ..base import limit_of
from .rows import JOBS, WritesRows, as_text, from_text

_STARTS = "statichart_timers_start"
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class Limits(WritesRows):
    def is_paused(self, delivery: str) -> bool:
        sql = "SELECT 1 FROM statichart_timers_pause WHERE delivery = %s AND unpaused_at IS NULL"
        return bool(self.query(sql, [delivery]))

    def room(self, delivery: str, now: datetime) -> tuple[int, datetime | None]:
        """How many attempts may begin now and, if the `RATE` allows none, when it will."""
        if self.is_paused(delivery):
            return 0, None
        room = sys.maxsize
        if (limit := limit_of(delivery)) and limit.concurrency:
            sql = f"SELECT count(*) FROM {JOBS} WHERE state = 'executing' AND delivery = %s"
            room = limit.concurrency - self.query(sql, [delivery])[0][0]
        if not (limit and limit.attempts and room > 0):
            return room, None
        window = timedelta(seconds=limit.window)
        [(used, oldest)] = self.query(
            f"SELECT coalesce(sum(attempts), 0), min(at) FROM {_STARTS} "
            "WHERE delivery = %s AND at > %s",
            [delivery, as_text(now - window)],
        )
        left = limit.attempts - used
        return min(room, left), from_text(oldest) + window if left < 1 else None

    def note_starts(self, delivery: str, attempts: int, now: datetime) -> None:
        if (limit := limit_of(delivery)) is None:
            return
        at = now + (_EPOCH - now) % timedelta(seconds=limit.step)
        step = {"delivery": delivery, "at": as_text(at), "attempts": attempts}
        if not self.query(
            f"UPDATE {_STARTS} SET attempts = attempts + %(attempts)s "
            "WHERE delivery = %(delivery)s AND at = %(at)s AND attempts > 0 RETURNING id",
            step,
        ):
            self.execute(
                f"INSERT INTO {_STARTS} (delivery, at, attempts, keep_until) "
                "VALUES (%(delivery)s, %(at)s, %(attempts)s, %(keep_until)s)",
                {**step, "keep_until": as_text(at + 2 * timedelta(seconds=limit.window))},
            )
