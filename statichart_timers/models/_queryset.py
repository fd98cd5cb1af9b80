"""Finding timers by state, and the changes that an operator can make to them."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from datetime import timedelta
from itertools import groupby
from operator import itemgetter
from typing import Any, Self, TypeVar

from django.db import models, transaction
from django.db.models import Case, F, Value, When
from django.db.models.functions import Least

from .._core.states import PENDING, READY
from .._store import store_for
from ._changes import CANCEL, MAKE_DUE, RESUME, RETRY, SUSPEND, Change
from ._columns import Job
from ._fields import DatabaseNow, Elapsed, InstantField
from ._late_cancel import LateCancel, cancelled_late
from ._signals import send_cancelled
from ._states import State

_Method = TypeVar("_Method", bound=Callable[..., int])
_Row = TypeVar("_Row", covariant=True)
_CHUNK = 500


def _changes_timers(method: _Method) -> _Method:
    """Keep it off the manager, where it would reach every timer, and out of templates."""
    method.__dict__.update(queryset_only=True, alters_data=True)
    return method


class BaseTimerQuerySet(models.QuerySet[Job, _Row]):
    """The methods of `TimerQuerySet`."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._for_write = True  # a replica may lag, so reads go to the write database too

    def pending(self) -> Self:
        """The timers that `cancel` reaches."""
        return self.filter(CANCEL.reach)

    def overdue(self) -> Self:
        """The pending timers whose next try has come, and that wait only for a worker."""
        return self._uncancelled(*READY).filter(run_at__lte=DatabaseNow())

    def failed(self) -> Self:
        """The timers that ran out of attempts."""
        return self.filter(state=State.FAILED)

    @_changes_timers
    def cancel_pending(self) -> int:
        """Cancel the pending timers. Executing ones are not counted, but will not be retried."""
        live = self._unsliced().filter(CANCEL.affected)
        with transaction.atomic(self.db):
            ids = list(live.order_by("pk").values_list("pk", flat=True))
            return sum(some._cancel() for some in self._in_chunks(ids))

    @_changes_timers
    def suspend(self) -> int:
        """Keep pending timers from firing until they are resumed."""
        ready = self._unsliced().filter(SUSPEND.reach)
        return ready.update(state=State.SUSPENDED, suspended_at=DatabaseNow())

    @_changes_timers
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
        return self._unsliced().filter(RESUME.reach).update(**changes)

    @_changes_timers
    def retry(self) -> int:
        """Give failed timers new attempts, unless their key was cancelled or armed since."""
        with transaction.atomic(self.db):
            return sum(
                some.update(state=State.AVAILABLE, attempts=0, run_at=now, finished_at=None)
                for some, now in self._due_in_order(RETRY)
            )

    @_changes_timers
    def make_due(self) -> int:
        """Fire scheduled and retryable timers now. `due_at` keeps the original deadline."""
        with transaction.atomic(self.db):
            return sum(
                some.update(state=State.AVAILABLE, run_at=Least("run_at", now))
                for some, now in self._due_in_order(MAKE_DUE)
            )

    def _due_in_order(self, change: Change) -> Iterator[tuple[Self, Value]]:
        """The timers that a change makes due, in groups, each with the instant to give it.

        That is now, less a microsecond wherever a tie, which goes by id, would reorder a scope.
        """
        timers = self._unsliced().filter(change.reach)
        last_first = timers.order_by("scope", f"-{change.order}", "-pk")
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
                yield some.filter(change.reach), instant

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
        send_cancelled(self._all(), ids)
        return len(ids)
