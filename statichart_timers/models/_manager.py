"""Scheduling, cancelling and counting."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any

from asgiref.sync import sync_to_async
from django.db import models, router
from django.db.models import Count, Min

from .. import signals
from .._conf import config
from .._core.durations import Duration
from .._core.effects import Cancel, SendDelayed
from .._core.errors import InvalidTimer
from .._core.limits import checked_name
from .._core.log import logger
from .._store import store_for
from .._store.base import NewTimer, Row
from ._arguments import deadline, distinct_scopes, new_timer
from ._changes import CANCEL
from ._columns import Job
from ._signals import send_cancelled, send_on_commit

_SCOPES_PER_QUERY = 500
_UNTRIED: Row = {
    "state": "scheduled",
    "attempts": 0,
    "discard_status": "",
    "last_error": "",
    "superseded": False,
    **dict.fromkeys(["attempted_at", "suspended_at", "finished_at", "claim"]),
}


class BaseTimerManager(models.Manager[Job]):
    """The methods of `TimerManager`."""

    @property
    def db(self) -> str:
        return self._db or router.db_for_write(self.model, **self._hints)  # type: ignore[attr-defined]

    def schedule(self, scope: str, effect: SendDelayed, *, delivery: str = "default") -> Job:
        """Store a timer. A replay of `(scope, ordinal)` returns the stored one, as a conflict."""
        return self._schedule(new_timer(scope, effect, config().delivery(delivery)))

    def schedule_many(
        self, timers: Iterable[tuple[str, SendDelayed]], *, delivery: str = "default"
    ) -> list[Job]:
        """`schedule` each `(scope, effect)`, all or none, and return the jobs in that order."""
        settings = config().delivery(delivery)
        new = []
        for index, pair in enumerate(timers):
            try:
                if not isinstance(pair, tuple | list) or len(pair) != 2:
                    raise InvalidTimer("timers must hold (scope, effect) pairs.")
                new.append(new_timer(pair[0], pair[1], settings))
            except InvalidTimer as error:
                raise InvalidTimer(f"{error} (At index {index}.)") from None
        if not new:
            return []
        database = self.db
        stored = list(zip(new, store_for(database).insert_many(new), strict=True))
        replays = self._replays([timer for timer, row in stored if row is None])
        return [
            self._scheduled(timer, row, database)
            if row
            else replays.get(timer) or self._schedule(timer)
            for timer, row in stored
        ]

    def arm(
        self,
        scope: str,
        event: str,
        *,
        after: Duration | None = None,
        at: datetime | None = None,
        send_id: str | None = None,
        data: Any = None,
        caller_context: Any = None,
        delivery: str = "default",
        once: bool = False,
    ) -> Job:
        """Make this the one pending timer under `send_id`, which defaults to `event`.

        With `once`, any timer stored under `send_id` is returned instead, as a conflict.
        """
        delay_ms, at = deadline(after, at)
        effect = SendDelayed(
            event=event,
            delay_ms=delay_ms,
            send_id=event if send_id is None else send_id,
            ordinal=1,  # the store mints the real one
            data=data,
            caller_context=caller_context,
        )
        timer = new_timer(scope, effect, config().delivery(delivery))
        database = self.db
        while True:
            row, cancelled = store_for(database).arm(timer, at, bool(once))
            if row:
                send_cancelled(self, cancelled)
                return self._scheduled(timer, row, database)
            stored = self.filter(scope=timer.scope, send_id=timer.send_id).order_by("pk").last()
            if stored:  # or else it was pruned just now
                stored.conflict = True
                return stored

    def cancel(self, scope: str, send_id: Cancel | str) -> int:
        """Cancel every pending timer under `(scope, send_id)`, and return how many."""
        send_id = send_id.send_id if isinstance(send_id, Cancel) else send_id
        key = checked_name("scope", scope), checked_name("send_id", send_id)
        cancelled = store_for(self.db).cancel(*key)
        send_cancelled(self, cancelled)
        return len(cancelled)

    def pending_for(self, scopes: Iterable[str]) -> dict[str, int]:
        """How many timers `cancel` could reach in each scope, zeros included."""
        return self._per_scope(scopes, self.filter(CANCEL.reach), Count("*"), default=0)

    def due_for(self, scopes: Iterable[str], send_id: str) -> dict[str, datetime | None]:
        """When each scope's first pending timer under `send_id` is due."""
        timers = self.filter(CANCEL.reach, send_id=checked_name("send_id", send_id))
        return self._per_scope(scopes, timers, Min("due_at"), default=None)

    async def aschedule(self, scope: str, effect: SendDelayed, *, delivery: str = "default") -> Job:
        return await sync_to_async(self.schedule)(scope, effect, delivery=delivery)

    async def aschedule_many(
        self, timers: Iterable[tuple[str, SendDelayed]], *, delivery: str = "default"
    ) -> list[Job]:
        return await sync_to_async(self.schedule_many)(timers, delivery=delivery)

    async def aarm(self, scope: str, event: str, **options: Any) -> Job:
        return await sync_to_async(self.arm)(scope, event, **options)

    async def acancel(self, scope: str, send_id: Cancel | str) -> int:
        return await sync_to_async(self.cancel)(scope, send_id)

    async def apending_for(self, scopes: Iterable[str]) -> dict[str, int]:
        return await sync_to_async(self.pending_for)(scopes)

    async def adue_for(self, scopes: Iterable[str], send_id: str) -> dict[str, datetime | None]:
        return await sync_to_async(self.due_for)(scopes, send_id)

    def _schedule(self, timer: NewTimer) -> Job:
        database = self.db
        while True:
            if row := store_for(database).insert(timer):
                return self._scheduled(timer, row, database)
            if stored := self._replays([timer]):  # or else it was pruned just now
                return stored[timer]

    def _scheduled(self, timer: NewTimer, row: Row, database: str) -> Job:
        job = self._from_row({**_UNTRIED, **timer._asdict(), **row}, database)
        send_on_commit(signals.timer_scheduled, job)
        return job

    def _replays(self, timers: list[NewTimer]) -> dict[NewTimer, Job]:
        """The stored jobs that hold these timers' dedup keys."""
        if not timers:
            return {}
        ids = store_for(self.db).find([(timer.scope, timer.ordinal) for timer in timers])
        jobs = {(job.scope, job.ordinal): job for job in self.in_bulk(ids).values()}
        replays = {t: jobs[t.scope, t.ordinal] for t in timers if (t.scope, t.ordinal) in jobs}
        for timer, job in replays.items():
            job.conflict = True
            if (job.event, job.send_id) != (timer.event, timer.send_id):
                logger.warning(
                    "A replay of %s, under send id %r, came with event %r and send id %r. The "
                    "stored timer stands. Does the machine use ordinal %d twice?",
                    *(job, job.send_id, timer.event, timer.send_id, job.ordinal),
                )
        return replays

    def _from_row(self, row: Row, database: str) -> Job:
        """`Model.from_db`, without its pass over the fields, which is most of a bulk call."""
        job: Job = self.model.__new__(self.model)
        job.__dict__.update(row)
        job._state = models.base.ModelState()
        job._state.adding, job._state.db = False, database
        return job

    def _per_scope(
        self,
        scopes: Iterable[str],
        timers: models.QuerySet[Job],
        figure: models.Aggregate,
        default: Any,
    ) -> dict[str, Any]:
        asked = distinct_scopes(scopes)
        figures = dict.fromkeys(asked, default)
        for start in range(0, len(asked), _SCOPES_PER_QUERY):
            some = timers.filter(scope__in=asked[start : start + _SCOPES_PER_QUERY])
            figures.update(some.order_by().values_list("scope").annotate(figure=figure))
        return figures
