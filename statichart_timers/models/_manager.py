"""Scheduling, cancelling and counting."""

from collections.abc import Callable, Iterable
from datetime import datetime
from typing import Any

from asgiref.sync import sync_to_async
from django.db import models, router
from django.db.models import Count, Min, Q
from django.db.models.expressions import Combinable
from django.utils import timezone

from .. import signals
from .._conf import config
from .._core.batches import batches
from .._core.current import delivering
from .._core.durations import Duration, whole_milliseconds
from .._core.effects import Cancel, SendDelayed
from .._core.errors import InvalidTimer
from .._core.limits import checked_name
from .._core.log import logger
from .._store import store_for
from .._store.base import Arming, NewTimer, Once, Row
from ..schedules import Cron, Every, WorkingHours
from . import _bulk, _inheritance, _limits
from ._arguments import distinct_scopes, new_timer, timer_to_arm
from ._changes import CANCEL
from ._columns import Job
from ._inheritance import other_scopes, used_among, with_other_scopes
from ._late_cancel import cancelled_late
from ._queryset import under_key
from ._signals import send_cancelled, send_on_commit
from ._states import State
from ._timing import Timing

_SCOPES_PER_QUERY = 500
_UNTRIED: Row = {
    "state": "scheduled",
    "attempts": 0,
    "discard_status": "",
    "last_error": "",
    "superseded": False,
    "in_batch": False,
    "losses": 0,
    **dict.fromkeys(["attempted_at", "suspended_at", "resumed_at", "finished_at", "dismissed_at"]),
    **dict.fromkeys(["claim", "key_scope", "extras", "chain_id", "wait_until", "leaves_mark"]),
    **dict.fromkeys(["progress", "stored_checkpoint", "stored_result"]),
}


class BaseTimerManager(models.Manager[Job]):
    """The methods of `TimerManager`."""

    @property
    def db(self) -> str:
        return self._db or router.db_for_write(self.model, **self._hints)  # type: ignore[attr-defined]

    def schedule(self, scope: str, effect: SendDelayed, *, delivery: str = "default") -> Job:
        """Store a timer for a machine that numbers its own delayed sends, and return it.

        If the scope already has a timer with this `effect.ordinal`, nothing changes. That timer is
        returned, with `conflict` set.
        """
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
        return self._schedule_new(new) if new else []

    def arm(
        self,
        scope: str,
        event: str,
        *,
        after: Duration | None = None,
        at: datetime | None = None,
        every: Every | Cron | Duration | None = None,
        calendar: WorkingHours | None = None,
        send_id: str | None = None,
        data: Any = None,
        caller_context: Any = None,
        delivery: str = "default",
        once: bool = False,
    ) -> Job:
        """Set a timer, in place of any pending one with this scope and send id, and return it.

        - `after` or `at`: when it is due, as a duration or as a datetime.
        - `every`: repeat it by this rule. `after` or `at` is then optional, and is the first time.
        - `calendar`: count `after` and `every` in working time.
        - `send_id`: the name by which it is cancelled or replaced. The default is `event`.
        - `data`, `caller_context`: plain values, which the handler gets on its `Event`.
        - `delivery`: its entry of `DELIVERIES`.
        - `once`: if this send id has been used, change nothing, and return that timer with
          `conflict` set. Once pruned, it has no `pk`. With `every`, only a live series counts.

        If the timer that it replaces is suspended, the new one is suspended too. A bad argument
        raises `InvalidTimer`.
        """
        timing = Timing(after, at, every, calendar)
        timer = timer_to_arm(scope, event, send_id, data, caller_context, delivery)
        return self._arm(timer, timing, bool(once))

    def cancel(self, scope: str, send_id: Cancel | str) -> int:
        """Cancel the pending timers with this scope and send id, and return how many.

        A timer that is executing is not counted. It runs on, but is not tried again.
        """
        send_id = send_id.send_id if isinstance(send_id, Cancel) else send_id
        scopes = [scope := checked_name("scope", scope), *other_scopes(scope)]
        cancelled = store_for(self.db).cancel(scopes, checked_name("send_id", send_id))
        send_cancelled(self, cancelled)
        return len(cancelled)

    def arm_many(
        self,
        targets: Iterable[Any],
        event: str,
        *,
        after: Duration | None = None,
        at: datetime | Combinable | None = None,
        every: Every | Cron | Duration | None = None,
        calendar: WorkingHours | None = None,
        send_id: str | None = None,
        data: Any = None,
        caller_context: Any = None,
        delivery: str | None = None,
        once: bool = False,
    ) -> int:
        """`arm` each target, all or none, and return how many were armed.

        Targets are a queryset, `TimerHost` rows or scopes. With a queryset, `at` may be an
        expression such as `F("ends_at")`, and a row where that is null is skipped. `delivery`
        defaults to the model's `timer_delivery`.
        """
        template = timer_to_arm("-", event, send_id, data, caller_context, delivery or "default")
        return _bulk.arm_many(
            self, targets, template, (after, at, every, calendar), delivery, bool(once)
        )

    def cancel_many(self, targets: Iterable[Any], send_id: Cancel | str) -> int:
        """`cancel` for each target, all or none, and return how many timers were cancelled."""
        send_id = send_id.send_id if isinstance(send_id, Cancel) else send_id
        return _bulk.cancel_many(self, targets, checked_name("send_id", send_id))

    def pending_for(self, scopes: Iterable[str]) -> dict[str, int]:
        """Return `{scope: number of pending timers}`, with 0 for a scope that has none."""
        return self._per_scope(
            scopes, lambda some: Q(scope__in=some) & CANCEL.reach, Count("*"), sum, default=0
        )

    def due_for(self, scopes: Iterable[str], send_id: str) -> dict[str, datetime | None]:
        """Return `{scope: when its first pending timer with this send id is due, or None}`."""
        send_id = checked_name("send_id", send_id)
        # "Pending" without the list of states, which would let the planner pick a slower index.
        pending = ~Q(state=State.EXECUTING) & ~cancelled_late()
        return self._per_scope(
            scopes,
            lambda some: under_key(some, send_id) & pending,
            Min("due_at"),
            min,
            default=None,
        )

    def pause_delivery(self, alias: str) -> bool:
        """Begin no attempt of this delivery, in any cluster. Return false if it was paused already.

        Its timers stay pending, also those that are armed meanwhile. Running attempts finish.
        """
        return _limits.pause(self.db, alias)

    def unpause_delivery(self, alias: str) -> bool:
        """Undo `pause_delivery`. Return false if the delivery was not paused."""
        return _limits.unpause(self.db, checked_name("delivery", alias))

    async def apause_delivery(self, alias: str) -> bool:
        """The async version of `pause_delivery`."""
        return await sync_to_async(self.pause_delivery)(alias)

    async def aunpause_delivery(self, alias: str) -> bool:
        """The async version of `unpause_delivery`."""
        return await sync_to_async(self.unpause_delivery)(alias)

    async def aschedule(self, scope: str, effect: SendDelayed, *, delivery: str = "default") -> Job:
        """The async version of `schedule`."""
        return await sync_to_async(self.schedule)(scope, effect, delivery=delivery)

    async def aschedule_many(
        self, timers: Iterable[tuple[str, SendDelayed]], *, delivery: str = "default"
    ) -> list[Job]:
        """The async version of `schedule_many`."""
        return await sync_to_async(self.schedule_many)(timers, delivery=delivery)

    async def aarm(self, scope: str, event: str, **options: Any) -> Job:
        """The async version of `arm`."""
        return await sync_to_async(self.arm)(scope, event, **options)

    async def acancel(self, scope: str, send_id: Cancel | str) -> int:
        """The async version of `cancel`."""
        return await sync_to_async(self.cancel)(scope, send_id)

    async def aarm_many(self, targets: Iterable[Any], event: str, **options: Any) -> int:
        """The async version of `arm_many`."""
        return await sync_to_async(self.arm_many)(targets, event, **options)

    async def acancel_many(self, targets: Iterable[Any], send_id: Cancel | str) -> int:
        """The async version of `cancel_many`."""
        return await sync_to_async(self.cancel_many)(targets, send_id)

    async def apending_for(self, scopes: Iterable[str]) -> dict[str, int]:
        """The async version of `pending_for`."""
        return await sync_to_async(self.pending_for)(scopes)

    async def adue_for(self, scopes: Iterable[str], send_id: str) -> dict[str, datetime | None]:
        """The async version of `due_for`."""
        return await sync_to_async(self.due_for)(scopes, send_id)

    def _arm(self, timer: NewTimer, timing: Timing, once: bool, leaves_mark: bool = False) -> Job:
        database, arming = self.db, Arming(timer.scope, timing.at)
        unless = timing.once if once else None
        if not timing.is_plain:
            try:
                arming = Arming(timer.scope, *timing.first(store_for(database).now()))
            except InvalidTimer:  # an `at` that was right for the first call may be too old by now
                if unless and (stored := self._conflict(timer, unless)):
                    return stored
                raise
        elif timing.after is not None:
            timer = timer._replace(delay_ms=whole_milliseconds(timing.after))
        if (running := delivering.get()) and running._long_attempt:
            running._long_attempt.note_arm(timer.scope, timer.send_id)
        while True:
            armed = _inheritance.arm(self, timer, [arming], unless, once or leaves_mark)
            if armed.columns:
                send_cancelled(self, armed.cancelled_ids)
                return self._scheduled(timer, {**armed.columns, "extras": arming.extras}, database)
            if stored := self._conflict(timer, unless or "ever"):  # or else it has just gone
                return stored

    def _conflict(self, timer: NewTimer, once: Once) -> Job | None:
        """The newest timer under this one's send id, or a stand-in if only its mark is left."""
        store, scopes = store_for(self.db), with_other_scopes([timer.scope])
        if once == "series":
            scopes = list(used_among(self, scopes, timer.send_id, once))
        job_id = max((store.newest(scope, timer.send_id) or 0 for scope in scopes), default=0)
        stored = self.filter(pk=job_id).first()
        if stored is None and used_among(self, scopes, timer.send_id, once):
            unknown = dict.fromkeys(["id", "created_at", "due_at", "run_at"])
            row = {**_UNTRIED, **timer._asdict(), **unknown, "ordinal": 0, "state": "pruned"}
            stored = self._from_row(row, self.db)
        if stored:
            stored.conflict = True
        return stored

    def _schedule(self, timer: NewTimer) -> Job:
        database = self.db
        while True:
            if row := store_for(database).insert(timer):
                return self._scheduled(timer, row, database)
            if stored := self._replays([timer]):  # or else it was pruned just now
                return stored[timer]

    def _schedule_new(self, timers: list[NewTimer]) -> list[Job]:
        database = self.db
        stored = list(zip(timers, store_for(database).insert_many(timers), strict=True))
        replays = self._replays([timer for timer, row in stored if row is None])
        return [
            self._scheduled(timer, row, database)
            if row
            else replays.get(timer) or self._schedule(timer)
            for timer, row in stored
        ]

    def _scheduled(self, timer: NewTimer, row: Row, database: str) -> Job:
        job = self._from_row({**_UNTRIED, **timer._asdict(), **row}, database)
        send_on_commit(signals.timer_scheduled, job)
        return job

    def _unstored(self, timer: NewTimer) -> Job:
        """A stand-in for a timer that is delivered at once, by whoever would have stored it."""
        times = dict.fromkeys(["created_at", "due_at", "run_at", "attempted_at"], timezone.now())
        running = {"id": None, "state": "executing", "attempts": 1, **times}
        return self._from_row({**_UNTRIED, **timer._asdict(), **running}, self.db)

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
                    "stored timer is kept. Does the machine use ordinal %d twice?",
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
        among: Callable[[list[str]], Q],
        figure: models.Aggregate,
        combine: Callable[[list[Any]], Any],
        default: Any,
    ) -> dict[str, Any]:
        asked = distinct_scopes(scopes)
        figures: dict[str, Any] = {}
        for batch in batches(with_other_scopes(asked), _SCOPES_PER_QUERY):
            some = self.filter(among(batch))
            figures.update(some.order_by().values_list("scope").annotate(figure=figure))
        return {
            scope: combine(found) if found else default
            for scope in asked
            for found in [[figures[s] for s in (scope, *other_scopes(scope)) if s in figures]]
        }
