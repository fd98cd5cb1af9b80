"""`order.timers`: the calls on the timers of one row."""

from datetime import datetime, timedelta
from typing import Any

from asgiref.sync import sync_to_async

from .._core.durations import Duration
from .._core.effects import Cancel
from .._core.limits import checked_name
from .._store import store_for
from . import _moving
from ._arguments import timer_to_arm
from ._inheritance import with_other_scopes
from ._job import TimerJob, TimerManager, TimerQuerySet
from ._queryset import under_key
from ._scopes import of_rows
from ._timing import Timing


class HostTimers:
    """The timers of one row: `order.timers`. Changes join your transaction.

    A timer's `send_id` is its event, unless `arm` was given another.
    """

    def __init__(self, scope: str, manager: TimerManager, delivery: str = "default") -> None:
        self._scope = scope
        self._manager = manager
        self._delivery = delivery

    def arm(
        self,
        event: str,
        *,
        after: Duration | None = None,
        at: datetime | None = None,
        **options: Any,
    ) -> TimerJob:
        """Set a timer for this row, in place of any pending one with its send id, and return it.

            order.timers.arm("expire", after="30m")
            order.timers.arm("remind", at=order.ships_at, data={"channel": "sms"})
            order.timers.arm("poll", every="15m")

        The options are those of `TimerJob.objects.arm`: `every`, `calendar`, `send_id`, `data`,
        `caller_context`, `delivery` and `once`. `delivery` defaults to the model's
        `timer_delivery`.
        """
        options.setdefault("delivery", self._delivery)
        return self._manager.arm(self._scope, event, after=after, at=at, **options)

    def cancel(self, send_id: Cancel | str) -> int:
        """Cancel the pending timers with this send id, and return how many. It ends a series."""
        return self._manager.cancel(self._scope, send_id)

    def due_at(self, send_id: str) -> datetime | None:
        """When the first pending timer under `send_id` is due, or `None` if there is none."""
        return self._manager.due_for([self._scope], send_id)[self._scope]

    def remaining(self, send_id: str) -> timedelta | None:
        """The time until `due_at`, never below zero. Under a calendar it is working time.

        It stands still while the timer is suspended.
        """
        job = self._under(send_id).pending().order_by("due_at").first()
        return _moving.remaining(job, store_for(self._manager.db).now()) if job else None

    def suspend(self, send_id: str) -> int:
        """Keep the pending timers with this send id from firing, and return how many."""
        return self._under(send_id).suspend()

    def resume(self, send_id: str, *, keep_remaining: bool = False) -> int:
        """Undo `suspend`, and return how many timers were resumed.

        They keep their due times. With `keep_remaining`, each gets the time that it had left.
        """
        return self._under(send_id).resume(keep_remaining=keep_remaining)

    def reschedule(
        self, send_id: str, *, at: datetime | None = None, by: Duration | None = None
    ) -> int:
        """Move the pending timers with this send id, and return how many.

        Give the new time as `at`, or the change as `by`, such as `"2h"` or `"-2h"`.
        """
        return self._under(send_id).reschedule(at=at, by=by)

    def all(self) -> TimerQuerySet:
        """This row's timers, in every state, with those of the functions that it has invoked."""
        return self._manager.filter(of_rows(with_other_scopes([self._scope])))

    async def aarm(self, event: str, **options: Any) -> TimerJob:
        """The async version of `arm`."""
        return await sync_to_async(self.arm)(event, **options)

    async def acancel(self, send_id: Cancel | str) -> int:
        """The async version of `cancel`."""
        return await sync_to_async(self.cancel)(send_id)

    async def adue_at(self, send_id: str) -> datetime | None:
        """The async version of `due_at`."""
        return await sync_to_async(self.due_at)(send_id)

    async def aremaining(self, send_id: str) -> timedelta | None:
        """The async version of `remaining`."""
        return await sync_to_async(self.remaining)(send_id)

    async def asuspend(self, send_id: str) -> int:
        """The async version of `suspend`."""
        return await sync_to_async(self.suspend)(send_id)

    async def aresume(self, send_id: str, *, keep_remaining: bool = False) -> int:
        """The async version of `resume`."""
        return await sync_to_async(self.resume)(send_id, keep_remaining=keep_remaining)

    async def areschedule(
        self, send_id: str, *, at: datetime | None = None, by: Duration | None = None
    ) -> int:
        """The async version of `reschedule`."""
        return await sync_to_async(self.reschedule)(send_id, at=at, by=by)

    def _arm_kind(
        self,
        kind: str,
        event: str,
        send_id: str,
        *,
        data: Any = None,
        caller_context: Any = None,
        delivery: str | None = None,
        once: bool = False,
        leaves_mark: bool = False,
        function: Any = None,
        **when: Any,
    ) -> TimerJob:
        """`arm`, with the options that are not public.

        `function` is the `TimerFunction` that it calls, if any.
        """
        timing, delivery = Timing(**when), delivery or self._delivery
        timer = timer_to_arm(self._scope, event, send_id, data, caller_context, delivery, kind)
        if function:
            timer = timer._replace(
                runner=function._runner, timeout=function.timeout or timer.timeout
            )
        return self._manager._arm(timer, timing, bool(once), leaves_mark)

    def _under(self, send_id: str) -> TimerQuerySet:
        scopes = with_other_scopes([self._scope])
        return self._manager.filter(under_key(scopes, checked_name("send_id", send_id)))
