"""Finding timers by state, and the changes that an operator can make to them."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from itertools import chain, groupby
from operator import itemgetter
from typing import Any, Self, TypeVar, cast

from asgiref.sync import sync_to_async
from django.db import models, transaction
from django.db.models import Case, F, Q, Value, When
from django.db.models.functions import Least
from django.db.models.lookups import Exact, In

from .._core.batches import batches
from .._core.durations import Duration, parse_offset, parse_working_time
from .._core.errors import InvalidTimer
from .._core.states import READY
from .._store import store_for
from . import _moving
from ._changes import CANCEL, DISMISS, FAILED, MAKE_DUE, RESCHEDULE, RESUME, RETRY, SUSPEND, Change
from ._columns import Job, TimerColumns
from ._fields import DatabaseNow, Elapsed, IndexedScope, InstantField
from ._holds import Hold
from ._late_cancel import LateCancel, cancelled_late
from ._signals import send_cancelled
from ._states import State
from ._timing import checked_at

_Method = TypeVar("_Method", bound=Callable[..., object])
_Row = TypeVar("_Row", covariant=True)
_CHUNK = 500
_WAITING = Case(When(attempts=0, then=Value("scheduled")), default=Value("retryable"))


def under_key(scopes: list[str], send_id: str) -> Q:
    """The unfinished timers of these scopes under one send id. It is quick in any size of scope."""
    return Q(In(IndexedScope("scope"), scopes), send_id=send_id, finished_at=None)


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
        """The timers that have yet to fire: scheduled, available, retryable or suspended."""
        return self.filter(CANCEL.reach)

    def overdue(self) -> Self:
        """The pending timers whose next try has come, and that wait only for a worker."""
        return self._uncancelled(*READY).filter(Exact(Hold(), ""), run_at__lte=DatabaseNow())

    def failed(self) -> Self:
        """The timers that have failed for good, and that nobody has dismissed."""
        return self.filter(FAILED)

    def dismissed(self) -> Self:
        """The failed timers that were given up, by `dismiss()` or to their failure handlers."""
        return self.filter(state=State.FAILED, dismissed_at__isnull=False)

    @_changes_timers
    def cancel_pending(self) -> int:
        """Cancel the pending timers, and return how many.

        An executing one is not counted. It runs on, but is not tried again. As after `cancel`,
        `retry()` no longer revives a failed one that is among these, or under the same send id.
        """
        live = self._unsliced().filter(CANCEL.affected)
        with transaction.atomic(self.db):
            # Read each timer's chain now: by its turn, it may have passed that to its follow-up.
            chains = dict(live.order_by("pk").values_list("pk", "chain_id"))
            self._unsliced().filter(RETRY.applies_to).update(superseded=True)
            return sum(self._cancel(ids, chains) for ids in batches(chains, _CHUNK))

    @_changes_timers
    def suspend(self) -> int:
        """Keep pending timers from firing until they are resumed, and return how many.

        A running occurrence of a series counts too: the timer that follows it is suspended.
        """
        timers = self._unsliced().filter(SUSPEND.reach)
        changes = {
            "state": Case(When(state=State.EXECUTING, then=F("state")), default=Value("suspended")),
            "suspended_at": DatabaseNow(),
        }
        with transaction.atomic(self.db):
            return timers.filter(chain_id=None).update(**changes) + sum(
                some.filter(SUSPEND.reach).update(**changes) for some in timers._newest_in_chains()
            )

    @_changes_timers
    def resume(self, *, keep_remaining: bool = False) -> int:
        """Let suspended timers fire again, and return how many.

        They keep their due times. With `keep_remaining`, each gets the time that it had left. A
        series skips the occurrences that fell within the suspension.
        """
        timers = self._unsliced().filter(RESUME.reach)
        state = Case(When(state=State.EXECUTING, then=F("state")), default=_WAITING)
        resumed = {"state": state, "suspended_at": None, "resumed_at": DatabaseNow()}
        moved: dict[str, Any] = {}
        if keep_remaining:
            pause = Elapsed(DatabaseNow() - F("suspended_at"))
            moved["run_at"] = F("run_at") + pause
            moved["due_at"] = Case(
                When(attempted_at=None, then=F("due_at") + pause),
                default=F("due_at"),
                output_field=InstantField(),
            )
        with transaction.atomic(self.db):
            count = timers.filter(extras__isnull=True).update(**resumed, **moved)
            with_extras = timers.filter(extras__isnull=False, chain_id=None)
            now = None
            for some in chain(with_extras._locked(), timers._newest_in_chains()):
                now = now or store_for(self.db).now()
                for job in some.filter(RESUME.reach)._jobs():
                    one = self._all().filter(pk=job.pk)
                    changes = _moving.resumed(job, now, keep_remaining)
                    count += (
                        one._mark_cancelled()
                        if changes is None
                        else one.update(**resumed, **changes)
                    )
            return count

    @_changes_timers
    def reschedule(self, *, at: datetime | None = None, by: Duration | None = None) -> int:
        """Move pending timers to `at`, or `by` a duration such as `"-2h"`, and return how many.

        Only the time changes. In a series, it moves this occurrence and not the later ones. With a
        calendar, `by` is working time.
        """
        if (at is None) == (by is None):
            raise InvalidTimer("at or by is needed: give exactly one of them.")
        timers = self._unsliced().filter(RESCHEDULE.reach)
        state = Case(
            When(state=State.AVAILABLE, then=_WAITING),
            default=F("state"),
            output_field=models.CharField(),
        )
        if by is None:
            at = checked_at(at)
            return timers.update(state=state, due_at=at, run_at=at)
        offset = Elapsed(Value(parse_offset(by, field="by")))
        has_calendar = Q(extras__isnull=False, extras__has_key="calendar")
        with transaction.atomic(self.db):
            # These first, since the filter may be on the very times that move.
            under_calendars = list(timers.filter(has_calendar)._locked())
            count = timers.filter(Q(extras__isnull=True) | ~has_calendar).update(
                state=state, due_at=F("due_at") + offset, run_at=F("run_at") + offset
            )
            for some in under_calendars:
                working_time = parse_working_time(by, field="by", signed=True)
                for job in some._jobs():
                    changes = _moving.moved_in_working_time(job, working_time)
                    count += self._all().filter(pk=job.pk).update(state=state, **changes)
            return count

    @_changes_timers
    async def areschedule(self, *, at: datetime | None = None, by: Duration | None = None) -> int:
        """The async version of `reschedule`."""
        return await sync_to_async(self.reschedule)(at=at, by=by)

    @_changes_timers
    def dismiss(self) -> int:
        """Give up on failed timers, and return how many.

        They stay `failed` and keep their errors, but raise no alert and cannot be retried. They are
        pruned `RETENTION` later.
        """
        failed = self._unsliced().filter(DISMISS.reach)
        return failed.update(dismissed_at=DatabaseNow(), superseded=True)

    @_changes_timers
    def retry(self) -> int:
        """Give failed timers a new set of attempts, and return how many.

        It skips a timer that is dismissed, or whose send id was cancelled or armed again since. The
        timers of one scope fire in the order of their due times.
        """
        with transaction.atomic(self.db):
            return sum(
                some.update(
                    state=State.AVAILABLE,
                    attempts=0,
                    run_at=now,
                    finished_at=None,
                    suspended_at=None,
                )
                for some, now in self._due_in_order(RETRY)
            )

    @_changes_timers
    def make_due(self) -> int:
        """Let scheduled and retryable timers fire now, and return how many.

        `due_at` does not change, and the timers of one scope fire in that order.
        """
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
            for some in batches(ids, _CHUNK):
                yield self._all().filter(change.reach, pk__in=some), instant

    def _locked(self) -> Iterator[Self]:
        """Lock these timers, and give them in chunks."""
        locked = self._all().filter(pk__in=self.values("pk")).select_for_update(no_key=True)
        for ids in batches(locked.pending().order_by("pk").values_list("pk", flat=True), _CHUNK):
            yield self._all().filter(pk__in=ids)

    def _newest_in_chains(self) -> Iterator[Self]:
        """Lock the newest timer of each chain that these are in, and give them in chunks."""
        in_chains = self.exclude(chain_id=None).order_by("chain_id")
        for chain_ids in batches(in_chains.values_list("chain_id", flat=True), _CHUNK):
            newest = self._all().filter(chain_id__in=chain_ids).order_by("chain_id")
            # A timer can pass its chain on while we wait for its lock. Then lock again.
            while len(newest.select_for_update(no_key=True).values_list("pk")) < newest.count():
                pass
            yield newest

    def _uncancelled(self, *states: str) -> Self:
        return self.filter(~cancelled_late(), state__in=states)

    def _jobs(self) -> list[TimerColumns]:
        return cast(list[TimerColumns], list(self))

    def _all(self) -> Self:
        return type(self)(self.model, using=self.db)

    def _unsliced(self) -> Self:
        return self._all().filter(pk__in=self.values("pk")) if self.query.is_sliced else self

    def _cancel(self, ids: list[int], chains: dict[int, int | None]) -> int:
        """Cancel these timers, which were all live a moment ago, and note those out of reach."""
        timers = self._all().filter(pk__in=ids)
        keys = set(timers.values_list("scope", "send_id"))
        in_scopes = In(IndexedScope("scope"), list({scope for scope, _ in keys}))
        failed = self._all().filter(in_scopes, RETRY.applies_to)
        found = failed.values_list("pk", "scope", "send_id")
        for some in batches([row[0] for row in found if row[1:] in keys], _CHUNK):
            failed.filter(pk__in=some).update(superseded=True)
        count = timers.pending()._mark_cancelled()
        reached = set(timers.filter(state=State.CANCELLED).values_list("pk", flat=True))
        LateCancel.objects.using(self.db).bulk_create(
            LateCancel(job_id=pk, chain_id=chains[pk] or pk) for pk in ids if pk not in reached
        )
        return count

    def _mark_cancelled(self, *, skip_locked: bool = False) -> int:
        locked = self.order_by("pk").select_for_update(no_key=True, skip_locked=skip_locked)
        ids = list(locked.values_list("pk", flat=True))
        self._all().filter(pk__in=ids).update(
            state=State.CANCELLED, finished_at=DatabaseNow(), dismissed_at=None
        )
        send_cancelled(self._all(), ids)
        return len(ids)
