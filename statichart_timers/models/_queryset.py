"""Finding timers by state, and the changes that an operator can make to them."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from datetime import timedelta
from itertools import groupby
from operator import itemgetter
from typing import TYPE_CHECKING, Any, Self, TypeVar

from django.db import models, transaction
from django.db.models import Case, F, Q, Value, When
from django.db.models.functions import Least

from .. import signals
from .._core.states import PENDING, READY
from .._store import store_for
from ._fields import DatabaseNow, Elapsed, InstantField
from ._late_cancel import LateCancel
from ._signals import send_on_commit
from ._states import State

if TYPE_CHECKING:
    from ._job import TimerJob  # noqa: F401

_Method = TypeVar("_Method", bound=Callable[..., int])
_CHUNK = 500


def _mutator(method: _Method) -> _Method:
    """Keep it off the manager, where it would reach every timer, and out of templates."""
    method.__dict__.update(queryset_only=True, alters_data=True)
    return method


def cancelled_late() -> Q:
    # An attempt can end before a late cancel commits. Until upkeep or a claim settles that
    # timer, its state says that it will be retried, though it never will.
    return Q(pk__in=LateCancel.objects.values("job_id"))


def reach_of(mutator: str) -> Q:
    """The timers that a mutator changes. A dry run asks here too, so the two cannot disagree."""
    return {
        "cancel_pending": Q(state__in=PENDING),
        "suspend": Q(state__in=READY),
        "resume": Q(state=State.SUSPENDED),
        "retry": Q(state=State.FAILED, superseded=False),
        "make_due": Q(state__in=(State.SCHEDULED, State.RETRYABLE)),
    }[mutator] & ~cancelled_late()


def order_of(mutator: str) -> str:
    """The column whose order a mutator keeps. A failed timer's `run_at` holds back-off's jitter."""
    return "due_at" if mutator == "retry" else "run_at"


class TimerQuerySet(models.QuerySet["TimerJob"]):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._for_write = True  # a replica may lag, so reads go to the write database too

    def pending(self) -> Self:
        """The timers that `cancel` reaches."""
        return self.filter(reach_of("cancel_pending"))

    def overdue(self) -> Self:
        """The pending timers whose next try has come, and that wait only for a worker."""
        return self._uncancelled(*READY).filter(run_at__lte=DatabaseNow())

    def failed(self) -> Self:
        """The timers that ran out of attempts."""
        return self.filter(state=State.FAILED)

    @_mutator
    def cancel_pending(self) -> int:
        """Cancel the pending timers. Executing ones are not counted, but will not be retried."""
        live = self._unsliced()._uncancelled(*PENDING, State.EXECUTING)
        with transaction.atomic(self.db):
            ids = list(live.order_by("pk").values_list("pk", flat=True))
            return sum(some._cancel() for some in self._in_chunks(ids))

    @_mutator
    def suspend(self) -> int:
        """Keep pending timers from firing until they are resumed."""
        ready = self._unsliced().filter(reach_of("suspend"))
        return ready.update(state=State.SUSPENDED, suspended_at=DatabaseNow())

    @_mutator
    def resume(self, *, keep_remaining: bool = False) -> int:
        """Let suspended timers fire: at their deadline, or after the time that they had left."""
        changes: dict[str, Any] = {
            "state": Case(When(attempts=0, then=Value("scheduled")), default=Value("retryable")),
            "suspended_at": None,
        }
        if keep_remaining:
            pause = Elapsed(DatabaseNow() - F("suspended_at"))
            changes["run_at"] = F("run_at") + pause
            changes["due_at"] = Case(
                When(attempted_at=None, then=F("due_at") + pause),
                default=F("due_at"),
                output_field=InstantField(),
            )
        return self._unsliced().filter(reach_of("resume")).update(**changes)

    @_mutator
    def retry(self) -> int:
        """Give failed timers new attempts, unless their key was cancelled or armed since."""
        with transaction.atomic(self.db):
            return sum(
                some.update(state=State.AVAILABLE, attempts=0, run_at=now, finished_at=None)
                for some, now in self._lined_up("retry")
            )

    @_mutator
    def make_due(self) -> int:
        """Fire scheduled and retryable timers now. `due_at` keeps the original deadline."""
        with transaction.atomic(self.db):
            return sum(
                some.update(state=State.AVAILABLE, run_at=Least("run_at", now))
                for some, now in self._lined_up("make_due")
            )

    def _lined_up(self, mutator: str) -> Iterator[tuple[Self, Value]]:
        """The timers that a mutator makes due, in groups, each with the instant to give it.

        That is now, less a microsecond wherever a tie, which goes by id, would reorder a scope.
        """
        timers = self._unsliced().filter(reach_of(mutator))
        last_first = timers.order_by("scope", f"-{order_of(mutator)}", "-pk")
        ids_by_lead = defaultdict(list)
        for _, of_scope in groupby(last_first.values_list("scope", "pk"), itemgetter(0)):
            lead, follower = 0, math.inf
            for _, pk in of_scope:
                lead += pk > follower
                ids_by_lead[lead].append(pk)
                follower = pk
        now = store_for(self.db).now()
        for lead, ids in ids_by_lead.items():
            instant = Value(now - timedelta(microseconds=lead), InstantField())
            for some in self._in_chunks(ids):
                yield some.filter(reach_of(mutator)), instant

    def _in_chunks(self, ids: list[int]) -> Iterator[Self]:
        for start in range(0, len(ids), _CHUNK):
            yield self._all().filter(pk__in=ids[start : start + _CHUNK])

    def _uncancelled(self, *states: str) -> Self:
        return self.filter(~cancelled_late(), state__in=states)

    def _all(self) -> Self:
        return type(self)(self.model, using=self.db)

    def _unsliced(self) -> Self:
        return self._all().filter(pk__in=self.values("pk")) if self.query.is_sliced else self

    def _cancel(self) -> int:
        """Cancel these timers, which were all live a moment ago."""
        count = self._mark_cancelled(self.pending())
        missed = self._uncancelled(*PENDING, State.EXECUTING, State.FAILED)
        LateCancel.objects.using(self.db).bulk_create(
            LateCancel(job_id=job_id) for job_id in missed.values_list("pk", flat=True)
        )
        return count

    def _mark_cancelled(self, timers: Self, *, skip_locked: bool = False) -> int:
        locked = timers.order_by("pk").select_for_update(no_key=True, skip_locked=skip_locked)
        ids = list(locked.values_list("pk", flat=True))
        self._all().filter(pk__in=ids).update(state=State.CANCELLED, finished_at=DatabaseNow())
        self._signal_cancelled(ids)
        return len(ids)

    def _signal_cancelled(self, ids: list[int]) -> None:
        if ids and signals.timer_cancelled.receivers:
            for job in self._all().in_bulk(ids).values():
                send_on_commit(signals.timer_cancelled, job)
