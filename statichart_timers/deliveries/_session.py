"""Machines that live in one process's memory, and the thread that fires their timers."""

import atexit
import os
import threading
from contextlib import suppress
from datetime import timedelta
from typing import Protocol

from django.core.exceptions import ImproperlyConfigured
from django.db import connections, router, transaction

from .._conf import SETTING, config
from .._core.batches import batches
from .._core.delivery import Answer, DeliveryBackend, Discarded, as_answer
from .._core.durations import Duration, parse_duration
from .._core.effects import Event, SendDelayed, fired_event
from .._core.limits import checked_name
from .._core.states import READY
from .._store import clock, store_for
from .._store.base import TimerFilter
from .._worker.current import current_timer
from .._worker.loop import Worker
from .._worker.outage import Outage
from ..models import TimerJob

_EXIT_WAIT = 5.0  # for a running delivery, when the interpreter exits


class Session(Protocol):
    """What `sessions.register` takes: a machine that lives in this process's memory.

    A background thread calls its two methods, so guard what they share with other threads.
    """

    def timer_status(self) -> str:
        """Return `"active"`, or a word such as `"over"` to have its timers discarded."""

    def on_timer(self, event: Event) -> object:
        """Handle the event. It may return `Snooze(delay)` or `Discarded(status)`."""


class SessionDelivery(DeliveryBackend):
    """Delivers to the session that this process has registered under the scope.

    Clusters take a timer only once it is `grace` overdue, find no session, and discard it.
    """

    def __init__(self, grace: Duration | float = 60) -> None:
        # Seconds may be a number, as they may for the TIMEOUT next to it.
        text = f"{grace:f}s" if isinstance(grace, int | float) else grace
        self.grace = parse_duration(text, field="grace")
        if not self.grace:
            raise ValueError("grace must be above 0, or clusters discard live sessions' timers")

    def deliver(self, scope: str, effect: SendDelayed) -> Answer:
        session = sessions.get(scope)
        if session is None:
            return Discarded("terminated")
        if (status := session.timer_status()) != "active":
            return Discarded(status)
        if (job := current_timer()) and job.cancel_requested():
            return Discarded("superseded")
        return as_answer(session.on_timer(fired_event(scope, effect)))


class SessionRegistry:
    """The sessions of this process, by scope.

    A thread fires their timers. It starts with the first session, and ends after the last.
    """

    def __init__(self) -> None:
        self._forget_all()
        if hasattr(os, "register_at_fork"):  # a child's copy of a session is not the live one
            os.register_at_fork(after_in_child=self._forget_all)
        atexit.register(self._shut_down)

    def _forget_all(self) -> None:
        self._lock = threading.Lock()
        self._sessions: dict[str, Session] = {}
        self._waits: dict[str, float] = {}
        self._worker: Worker | None = None
        self._thread: threading.Thread | None = None

    def register(self, scope: str, session: Session) -> None:
        """Deliver the scope's timers to `session`. Raises `ValueError` if the scope is taken."""
        scope = checked_name("scope", scope)
        if not all(callable(getattr(session, name, None)) for name in ("timer_status", "on_timer")):
            raise TypeError(f"A session needs timer_status() and on_timer(event): {session!r}.")
        waits = dict.fromkeys(_aliases(), 0.0)
        with self._lock:
            if scope in self._sessions:
                raise ValueError(f"Scope {scope!r} already has a session. Unregister it first.")
            self._sessions[scope] = session
            self._waits = waits
            self._grace = min(config().delivery(alias).grace for alias in waits)
            self._steer()

    def unregister(self, scope: str) -> None:
        """Remove the scope's session. An unknown scope is no error.

        A delivery that is under way still finishes.
        """
        with self._lock:
            self._sessions.pop(scope, None)
            self._steer()

    def get(self, scope: str) -> Session | None:
        """The session that is registered for this scope, or `None`."""
        return self._sessions.get(scope)

    def _steer(self) -> None:
        timer_filter = TimerFilter(scopes=list(self._sessions), waits=self._waits)
        if self._worker:
            self._worker.timer_filter = timer_filter
            if not self._sessions:
                self._worker.stop()
                self._worker = None
        elif self._sessions and not clock.virtual_now:  # a TimerClock fires them itself
            self._worker = Worker(router.db_for_write(TimerJob), timer_filter)
            self._thread = threading.Thread(
                target=_run,
                args=[self._worker, self._grace],
                name="statichart_timers sessions",
                daemon=True,
            )
            self._thread.start()

    def _shut_down(self) -> None:
        if self._worker:
            self._worker.stop()
        if self._thread:
            self._thread.join(_EXIT_WAIT)


def _aliases() -> list[str]:
    aliases = []
    for alias, delivery in config().deliveries.items():
        with suppress(ImproperlyConfigured):  # the system checks report it
            if isinstance(delivery.backend, SessionDelivery):
                aliases.append(alias)
    if not aliases:
        raise ImproperlyConfigured(
            f"No valid entry of {SETTING}['DELIVERIES'] delivers to sessions. Add "
            "'sessions': {'BACKEND': 'statichart_timers.deliveries.SessionDelivery'}."
        )
    return aliases


def _run(worker: Worker, grace: timedelta) -> None:
    ended = threading.Event()
    keeper = threading.Thread(target=_keep_from_clusters, args=[worker, grace, ended], daemon=True)
    keeper.start()
    try:
        worker.run_forever()
    finally:
        ended.set()
        keeper.join()
        connections.close_all()


def _keep_from_clusters(worker: Worker, grace: timedelta, ended: threading.Event) -> None:
    """If the runner falls `grace` behind, a cluster would take its sessions for dead."""
    outage = Outage("keep the timers of live sessions")
    pause = grace / 4
    while not ended.wait(pause.total_seconds()):
        with outage.survived():
            _make_due_afresh(worker.database, worker.timer_filter, older_than=pause)
        connections.close_all()


def _make_due_afresh(database: str, own: TimerFilter, older_than: timedelta) -> None:
    """Move `run_at` of the timers that wait for the runner up to now, and keep their order."""
    now, timers = store_for(database).now(), TimerJob.objects.using(database)
    due = timers.filter(
        state__in=READY, delivery__in=own.waits or (), run_at__lte=clock.for_host(now)
    )
    for scopes in batches(own.scopes or (), 500):
        waiting = due.filter(scope__in=scopes).order_by("-run_at", "-pk").only("run_at")
        if waiting.filter(run_at__lte=clock.for_host(now - older_than)).exists():
            with transaction.atomic(database):
                jobs = list(waiting.select_for_update(no_key=True, skip_locked=True))
                for place, job in enumerate(jobs):
                    job.run_at = clock.for_host(now - timedelta(microseconds=place))
                timers.bulk_update(jobs, ["run_at"], batch_size=500)


sessions = SessionRegistry()
"""The sessions of this process: `register(scope, session)`, `unregister` and `get`."""
