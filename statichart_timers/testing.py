"""A clock for tests of code that has timers."""

from asyncio import CancelledError
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime, timedelta, timezone
from typing import Any, Self
from unittest.mock import patch

from django.conf import settings
from django.db import connections
from django.db.models import Value
from django.db.models.expressions import DatabaseDefault
from django.db.models.functions import Now
from django.db.models.sql.compiler import SQLInsertCompiler

from ._core.durations import Duration, parse_duration
from ._core.errors import InvalidTimer
from ._store import clock, store_for
from ._store.base import Store, Sweep, TimerFilter
from ._store.transaction import AttemptTransaction
from ._worker.attempt import fire
from ._worker.runners import Attempt, BatchSizes, run_here
from ._worker.seats import Seat
from .models import TimerJob, TimerManager

__all__ = ["TimerClock"]

# time-machine makes a named zone, or UTC, the process's own, and a timestamp loses microseconds.
_NO_ZONE = timezone(timedelta(hours=1))
# What a handler raises by itself. Ctrl-C and a test runner's own outcomes always come out.
_RETRIED = (Exception, CancelledError, BaseExceptionGroup, SystemExit)


class TimerClock:
    """Stops the clock, for timers, `timezone.now()` and `Now()`, and moves it when told to.

        with TimerClock() as clock:
            order.timers.arm("expire", after="30m")
            [job] = clock.advance("1h")

    Timers fire through the real firing code, in this thread and in the test's transaction.

    - `start`: where the clock starts. The default is the present.
    - `using`: the database whose timers fire.
    - `raise_errors`: a handler's error comes out of `advance`. If false, the timer is retried.
    - `max_follow_ups`: how many repeats and new timers one `advance` may fire. One more raises
      `RuntimeError`, which stops a timer that arms itself for ever.
    """

    def __init__(
        self,
        start: datetime | None = None,
        *,
        using: str | None = None,
        raise_errors: bool = True,
        max_follow_ups: int = 1000,
    ) -> None:
        self._start = start
        self._using = using
        self.raise_errors = raise_errors
        self.max_follow_ups = max_follow_ups
        self._now: datetime | None = None

    def __enter__(self) -> Self:
        try:
            import time_machine
        except ImportError as error:
            raise ImportError(
                "TimerClock needs time-machine. Install statichart-timers[testing]."
            ) from error
        if clock.virtual_now:
            raise RuntimeError("Another TimerClock is already running.")
        start = datetime.now(UTC) if self._start is None else _instant("start", self._start)
        self._undo = ExitStack()
        self._traveller = self._undo.enter_context(time_machine.travel(0, tick=False))
        self._undo.enter_context(self._sql_follows())
        self._move(start)
        return self

    def __exit__(self, *_: object) -> None:
        self._now = clock.virtual_now = None
        self._undo.close()

    def now(self) -> datetime:
        """The virtual time, as `timezone.now()` gives it."""
        return clock.for_host(self._utc)

    def advance(self, by: Duration) -> list[TimerJob]:
        """Move on by a duration, and return the timers that fired on the way, in order."""
        return self.advance_to(self._utc + parse_duration(by, field="by"))

    def advance_to(self, moment: datetime) -> list[TimerJob]:
        """Move on to a datetime, and return the timers that fired on the way, in order.

        A timer appears once for each attempt, in the state that the attempt left it in.
        """
        target = _instant("moment", moment)
        if target < self._utc:
            raise InvalidTimer(f"moment {moment} is in the past: the clock is at {self.now()}.")
        fired, follow_ups = [], 0
        # Only what deliveries add can be endless, so a large backlog does not count.
        unfired = set(self._timers.pending().values_list("pk", flat=True))
        for attempt in self._attempts_until(target):
            fired.append(job := attempt.job)
            if attempt.error and (self.raise_errors or not isinstance(attempt.error, _RETRIED)):
                raise attempt.error
            follow_ups += job.pk not in unfired
            unfired.discard(job.pk)
            if follow_ups > self.max_follow_ups:
                raise RuntimeError(
                    f"Timers led to more than {self.max_follow_ups} further firings in one "
                    f"advance, the last being {job}. Does it arm or snooze itself for ever? If "
                    "not, advance in smaller steps, or raise the clock's max_follow_ups."
                )
        self._move(target)
        return fired

    def _attempts_until(self, target: datetime) -> Iterator[Attempt]:
        seat = Seat.alone()
        while True:
            store = store_for(self._timers.db)
            heads = store.upcoming(TimerFilter(), (target - self._utc).total_seconds())
            if not heads:
                return
            due = [each.lane for each in heads if each.seconds <= 0]
            heads = [each for each in heads if not any(lane.outranks(each.lane) for lane in due)]
            head = min(heads, key=lambda each: (each.seconds, each.position[1]))
            if head.seconds > 0:
                # Then look again, since a `RATE` may be what it waits for.
                self._move(self._utc + max(timedelta(seconds=head.seconds), timedelta.resolution))
                continue
            sweep = Sweep(TimerFilter(), head.lane, head.position)
            with _other_databases_commit(self._timers.db):
                attempts = _fire_next(store, sweep, seat)
            if not attempts:
                raise RuntimeError(
                    f"Timer {head.position[1]} is due, and another process holds it."
                )
            yield from (attempt for attempt in attempts if not attempt.was_handed_back)

    @contextmanager
    def _sql_follows(self) -> Iterator[None]:
        """Make `Now()` give the virtual time, in a query and as a `db_default`."""
        usual_value = SQLInsertCompiler.pre_save_val

        def now(_: Now, compiler: Any, *args: Any, **kwargs: Any) -> Any:
            return compiler.compile(Value(self.now()))

        def value_to_insert(compiler: Any, field: Any, row: Any) -> Any:
            value = usual_value(compiler, field, row)
            parts = value.flatten() if isinstance(value, DatabaseDefault) else ()
            return value.expression if any(isinstance(part, Now) for part in parts) else value

        with (
            patch.multiple(Now, as_postgresql=now, as_sqlite=now),
            patch.object(SQLInsertCompiler, "pre_save_val", value_to_insert),
        ):
            yield

    @property
    def _timers(self) -> TimerManager:
        return TimerJob.objects.db_manager(self._using)

    @property
    def _utc(self) -> datetime:
        if self._now is None:
            raise RuntimeError("The clock is not running: write `with TimerClock() as clock:`.")
        return self._now

    def _move(self, moment: datetime) -> None:
        self._now = clock.virtual_now = moment
        self._traveller.move_to(moment.astimezone(_NO_ZONE))


def _fire_next(store: Store, sweep: Sweep, seat: Seat) -> list[Attempt]:
    if sweep.lane.runner:
        return run_here(store, sweep)
    with store.firing() as allowed:
        return fire(store, sweep, seat, BatchSizes(), lambda: False) if allowed else []


@contextmanager
def _other_databases_commit(timers_database: str) -> Iterator[None]:
    """Run the `on_commit` callbacks that wait there only because the test is in a transaction."""
    others = [
        AttemptTransaction(each) for each in connections.all() if each.alias != timers_database
    ]
    yield
    for other in others:
        while callbacks := other.take_callbacks():
            for callback in callbacks:
                callback()


def _instant(field: str, moment: datetime) -> datetime:
    if not isinstance(moment, datetime) or (settings.USE_TZ and moment.utcoffset() is None):
        raise InvalidTimer(f"{field} must be a datetime, and aware if USE_TZ is on: {moment!r}.")
    return clock.to_utc(moment)
