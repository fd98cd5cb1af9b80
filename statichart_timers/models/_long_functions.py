"""The lease of a long function's claim, and the checkpoints that its attempt saves."""

import time
from collections.abc import Callable
from reprlib import repr as brief
from typing import Any

from django.db import connections, models, transaction

from .._conf import config
from .._core.errors import AttemptInterrupted, InvalidTimer, TimerCancelled
from .._core.states import PENDING
from .._payload import envelope
from .._store import store_for
from .._store.transaction import depth, is_waiting_for_commit
from ._fields import InstantField


class Lease(models.Model):
    """It says that the process which made a claim is alive. SQLite has files for this."""

    claim = models.BigIntegerField(primary_key=True)
    owner = models.CharField(max_length=63)  # the `application_name` of its connections
    renewed_at = InstantField()
    doubted_at = InstantField(null=True)

    objects = models.Manager["Lease"]()

    class Meta:
        default_permissions = ()


class LongAttempt:
    """A running attempt of a long function, as its `TimerJob` sees it."""

    def __init__(self, job: Any, must_stop: Callable[[], bool]) -> None:
        self._job, self._must_stop = job, must_stop
        self._database: str = job._state.db
        self._uncommitted: list[tuple[Any, Callable[[], None], bytes]] = []
        self._writing_since = time.monotonic()
        self._outer_blocks = depth(connections[self._database])  # a test's
        self._has_armed_itself = False
        self._resumed_from = job.stored_checkpoint
        #: Why it has to end, once that is known: `"cancelled"`, `"lost"` or `"stopped"`.
        self.ended_by: str | None = None
        #: Writes that have to commit with the timer's result.
        self.before_record: Callable[[], object] | None = None

    @property
    def checkpoint(self) -> bytes | None:
        """The latest that has not been rolled back."""
        for connection, on_commit, packed in self._uncommitted[::-1]:
            if is_waiting_for_commit(connection, on_commit):
                return packed
        committed: bytes | None = self._job.stored_checkpoint
        return committed

    def note_arm(self, scope: str, send_id: str) -> None:
        self._has_armed_itself |= (scope, send_id) == (self._job.scope, self._job.send_id)

    def is_cancelled(self) -> bool:
        """To arm its own next timer is no cancel, until somebody cancels that one."""
        job = self._job
        timers = type(job).objects.using(self._database)
        return bool(job.cancel_requested()) and not (
            self._has_armed_itself
            and timers.filter(scope=job.scope, send_id=job.send_id, state__in=PENDING).exists()
        )

    def save(self, value: object, progress: float | None) -> None:
        job, connection = self._job, connections[self._database]
        packed = envelope.pack_value("checkpoint", value, config().codec)
        changes = {"stored_checkpoint": packed} | _checked_progress(progress)
        self._require_one_database()
        if self.is_cancelled():
            self._end("cancelled")
        # The claim is the fence. The row stays locked until the commit, so no rescue comes between.
        timer = type(job).objects.using(self._database).filter(pk=job.pk, claim=job.claim)
        if not timer.update(**changes, losses=self._losses_at(value)):
            self._end("lost")

        def on_commit() -> None:
            vars(job).update(changes)
            self._uncommitted.clear()
            self._writing_since = store_for(self._database).let_others_write(self._writing_since)

        self._uncommitted.append((connection, on_commit, packed))
        transaction.on_commit(on_commit, self._database)
        if self._must_stop():
            self._end("stopped")

    def _losses_at(self, value: object) -> int:
        """Only progress forgives them, or a function that dies at one place would never fail."""
        losses: int = self._job.losses
        if not losses or self._resumed_from is None:
            return 0
        first = envelope.unpack(bytes(self._resumed_from), config().codec)[0]
        return losses if first == value else 0

    def _end(self, reason: str) -> None:
        self.ended_by = reason
        if depth(connections[self._database]) > self._outer_blocks:
            transaction.set_rollback(True, self._database)  # even if the error is swallowed
        if reason == "cancelled":
            raise TimerCancelled(f"{self._job} was cancelled.")
        raise AttemptInterrupted(f"{self._job} goes on in another process.")

    def _require_one_database(self) -> None:
        open_ones = [each.alias for each in connections.all(True) if each.in_atomic_block]
        if open_ones and self._database not in open_ones:
            raise transaction.TransactionManagementError(
                f"save_checkpoint() cannot join a transaction on {open_ones[0]!r}, since the timer "
                f"is on {self._database!r}. Call it after that transaction has committed."
            )


def _checked_progress(progress: object) -> dict[str, Any]:
    if progress is None:
        return {}
    if (
        isinstance(progress, bool | str)
        or not hasattr(progress, "__float__")
        or not 0 <= float(progress) <= 1
    ):
        raise InvalidTimer(f"progress must be a number from 0 to 1, not {brief(progress)}.")
    return {"progress": float(progress)}
