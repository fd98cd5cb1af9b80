"""A machine that lives in this process's memory, with its delayed sends as timers."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from enum import Enum
from functools import partial
from typing import Any, Self, cast

from django.db import transaction
from statemachine import StateChart

from statichart_timers import Cancel, Discarded, Event, SendDelayed, current_timer
from statichart_timers.deliveries import sessions
from statichart_timers.models import TimerJob

from ._enums import ActiveStates
from ._errors import ChartError
from ._interpreter.machine import Machine
from ._interpreter.run import Run
from ._readers import ChartSource, read_chart
from ._storage.timers import LAST_ORDINAL, Timers, as_event, schedule, take_over


class ChartSession:
    """Starts a machine of `chart`, and registers it under `scope` until `close()`.

    `options` go to the chart's constructor.
    """

    def __init__(
        self,
        chart: ChartSource,
        scope: str,
        *,
        delivery: str = "sessions",
        trusted: bool = False,
        caller_context: Any = None,
        **options: Any,
    ) -> None:
        self.scope = scope
        self._delivery = delivery
        self._timers = Timers(scope)
        self._run = run = Run(read_chart(chart, trusted), Machine(), self._timers)
        if invoking := [state.id for state in run.chart.states.values() if state.invokes]:
            raise ChartError(
                f"State {invoking[0]!r} of {run.chart.name} has an invoke or a timeout(), which "
                "only the chart of a ChartModel can have."
            )
        self._lock = threading.RLock()
        self._halted: str | None = None
        # The sends that the machine still waits for, by ordinal. A cancel takes effect here at
        # once, even while its transaction is open and the timer is already on its way.
        self._awaited: dict[int, SendDelayed] = {}
        # What a timer's step has sent, until that commits: the rollback of a failed attempt takes
        # those timers back, and leaves the machine where it is.
        self._uncommitted: dict[int, list[SendDelayed]] = {}
        sessions.register(scope, self)
        try:
            with self._step():
                run.machine.sends = take_over(TimerJob.objects, scope)
                run.construct(caller_context, {}, options)
        except BaseException:
            sessions.unregister(scope)
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def machine(self) -> StateChart[Any]:
        """The instance of the chart, for reading. Events go through `send`."""
        return cast(StateChart[Any], self._run.instance)

    @property
    def active_states(self) -> frozenset[str]:
        """The ids of the active states. `in` also takes a `State` or an enum member."""
        with self._lock:
            ids = (state.id for state in self._run.interpreter.configuration)
            return ActiveStates(ids, lambda: self._run.chart.declared)

    def timer_status(self) -> str:
        """`"active"`, `"done"` once the machine has ended, or the word given to `halt`."""
        with self._lock:
            return self._halted or self._run.machine.status or "active"

    def send(
        self, event: str | Enum, /, *args: Any, caller_context: Any = None, **kwargs: Any
    ) -> bool:
        """Take one step, and return whether a transition was taken. Any thread may call it."""
        if self._run.is_stepping:
            return self._run.send(event, args, kwargs, caller_context)
        with self._step():
            return not self._halted and self._run.send(event, args, kwargs, caller_context)

    def halt(self, status: str = "halted") -> None:
        """Take no more steps. Timers that come due are discarded under `status`."""
        if Discarded(status).status == "active":
            raise ValueError("status cannot be 'active': give the word for why the session ended.")
        with self._lock:
            self._halted = status

    def close(self) -> None:
        """Leave the registry. A cluster discards the timers that are left, as "terminated"."""
        with self._lock:
            self._halted = self._halted or "terminated"
            if sessions.get(self.scope) is self:
                sessions.unregister(self.scope)

    def on_timer(self, event: Event) -> Discarded | None:
        """Take the step of a timer that has fired. The delivery calls this."""
        job = current_timer()
        ordinal = job.ordinal if job else 0
        with self._step(ordinal):
            if (status := self.timer_status()) != "active":
                return Discarded(status)
            if 0 < ordinal <= LAST_ORDINAL and ordinal not in self._awaited:
                return Discarded("superseded")
            self._run.fire(as_event(event), event.caller_context)
        return None

    @contextmanager
    def _step(self, fired: int = 0) -> Iterator[None]:
        """Hold the machine, then store what it asked for. Memory moves on even if a step fails."""
        database = TimerJob.objects.db
        sends: list[SendDelayed] = []
        cancelled: list[int] = []
        try:
            # On SQLite a delivery has the write lock before it asks for ours, and so must we.
            with transaction.atomic(database), self._lock:
                try:
                    yield
                finally:
                    sends, cancelled = self._settle(fired)
        finally:
            # Not under our lock: these can wait for a transaction whose thread is waiting for it.
            if not transaction.get_connection(database).needs_rollback:
                schedule(TimerJob.objects, self.scope, sends, self._delivery)
                if cancelled:
                    TimerJob.objects.filter(
                        scope=self.scope, ordinal__in=cancelled
                    ).cancel_pending()
        if fired:
            transaction.on_commit(partial(self._forget, fired), database)

    def _settle(self, fired: int) -> tuple[list[SendDelayed], list[int]]:
        """The sends to schedule, and the ordinals to cancel."""
        sends = self._uncommitted.setdefault(fired, []) if fired else []
        cancelled = []
        effects, self._timers.effects = self._timers.effects, []
        self._run.interpreter.taken.clear()  # a session keeps no history
        for effect in effects:
            if isinstance(effect, Cancel):
                for send in list(self._awaited.values()):
                    if send.send_id == effect.send_id:
                        cancelled.append(self._awaited.pop(send.ordinal).ordinal)
            else:
                self._awaited[effect.ordinal] = effect
                sends.append(effect)
        # The fired timer has to stay retryable, for the sake of what it has sent.
        return (
            [send for send in sends if send.ordinal in self._awaited],
            [ordinal for ordinal in cancelled if ordinal != fired],
        )

    def _forget(self, ordinal: int) -> None:
        with self._lock:
            self._awaited.pop(ordinal, None)
            self._uncommitted.pop(ordinal, None)
