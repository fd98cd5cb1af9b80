"""The timer: a row in the host's database."""

import re
import uuid
from datetime import datetime
from typing import TYPE_CHECKING, Any, ClassVar

from asgiref.sync import sync_to_async
from django.db import models, router
from django.db.models import Case, CharField, Q, Value, When
from django.db.models.functions import Substr
from django.db.models.signals import pre_save
from django.dispatch import receiver
from django.utils.translation import gettext_lazy as _

from .._conf import config
from .._core.effects import SendDelayed, stored_effect
from .._core.errors import InvalidTimer
from .._core.limits import MAX_CALLER_ORDINAL, MAX_DELAY_MS
from .._core.retry import Failure
from .._core.states import FINISHED, INTERRUPTED, PENDING, READY, UNFINISHED
from .._payload import envelope
from .._store import clock, store_for
from ..schedules import Cron, Every, WorkingHours
from ._columns import TimerColumns
from ._long_functions import LongAttempt
from ._manager import BaseTimerManager
from ._queryset import BaseTimerQuerySet

_IDEMPOTENCY_NAMESPACE = uuid.UUID("5b0c3f0e-7d52-4a0b-9a55-1e6f3c8d2b74")

# The scope, spelt so that a statement can pick these indexes and no other: see routines.py.
_SCOPE = Substr("scope", 1)

if TYPE_CHECKING:
    from typing_extensions import TypeVar

    # django-stubs needs type variables to follow `annotate()`. Users can leave them out.
    _Job = TypeVar("_Job", bound="TimerJob", default="TimerJob", covariant=True)
    _Row = TypeVar("_Row", default=_Job, covariant=True)
else:
    _Job = _Row = "TimerJob"


def idempotency_key(scope: str, ordinal: int, created_at: datetime) -> str:
    name = str(ordinal)
    if abs(ordinal) > MAX_CALLER_ORDINAL:
        # `arm` counts with the table's ids, which `loaddata` sets back to the highest one left.
        # `dumpdata` keeps milliseconds.
        name += f"@{clock.to_utc(created_at).isoformat(timespec='milliseconds')}"
    return str(uuid.uuid5(_IDEMPOTENCY_NAMESPACE, f"{name}:{scope}"))


class TimerQuerySet(BaseTimerQuerySet[_Job, _Row]):
    """Timers, with filters by state, and changes such as `retry()` and `cancel_pending()`."""


_Manager = BaseTimerManager.from_queryset(TimerQuerySet)


class TimerManager(_Manager["TimerJob"]):
    """`TimerJob.objects`: it schedules, arms and cancels timers by their scope.

    Each call joins your transaction. It goes to the router's write database, or to the one that
    `db_manager()` names.
    """


class TimerJob(TimerColumns):
    """One timer: a row that says which `event` goes to which `scope`, and when (`due_at`).

    Change timers only through `TimerJob.objects`, its querysets and `row.timers`. Until a timer
    has finished, its `save()` and `delete()` raise `InvalidTimer`.
    """

    objects: ClassVar[TimerManager] = TimerManager()

    _long_attempt: LongAttempt | None = None  # on the `current_timer()` of a long function

    class Meta:
        verbose_name = _("timer")
        verbose_name_plural = _("timers")
        base_manager_name = "objects"  # so that `refresh_from_db` never reads from a replica
        constraints = [
            models.UniqueConstraint(fields=["scope", "ordinal"], name="statichart_timers_dedup"),
            models.UniqueConstraint(
                _SCOPE,
                # A long function takes no turn from the others of its scope.
                Case(When(runner="", then=Value("")), default="send_id", output_field=CharField()),
                condition=Q(state="executing"),
                name="statichart_timers_executing",
            ),
            models.UniqueConstraint(
                fields=["scope", "send_id"],
                condition=Q(ordinal__gt=MAX_CALLER_ORDINAL, attempted_at=None, finished_at=None),
                name="statichart_timers_armed",
            ),
        ]
        indexes = [
            models.Index(
                fields=["queue", "delivery", "runner", "rank", "run_at", "id"],
                condition=Q(state__in=READY),
                name="statichart_timers_ready",
            ),
            models.Index(
                fields=["scope", "queue", "run_at", "id"],
                condition=Q(state__in=PENDING),
                name="statichart_timers_pending",
            ),
            models.Index(
                _SCOPE,
                "send_id",
                condition=Q(finished_at=None) | (Q(state="failed") & Q(superseded=False)),
                name="statichart_timers_cancellable",
            ),
            models.Index(
                fields=["state", "finished_at"],
                condition=Q(state__in=FINISHED),
                name="statichart_timers_finished",
            ),
            # Without it, finding the few timers in trouble means reading every pending one.
            # A timer that is scheduled, fires and finishes never enters it.
            models.Index(
                fields=["state", "attempted_at"],
                condition=Q(state__in=INTERRUPTED),
                name="statichart_timers_sidelined",
            ),
            # For `arm(once=True)`, which asks whether a send id has ever been used.
            models.Index(
                _SCOPE,
                "send_id",
                "id",
                condition=Q(finished_at__isnull=False),
                name="statichart_timers_used",
            ),
            models.Index(
                fields=["chain_id"],
                condition=Q(chain_id__isnull=False),
                name="statichart_timers_chain",
            ),
            models.Index(
                fields=["dismissed_at"],
                condition=Q(dismissed_at__isnull=False),
                name="statichart_timers_dismissed",
            ),
        ]

    def __str__(self) -> str:
        # Quoted, so that whatever the names hold stays on one line of a log.
        return f"timer {self.pk} ({self.event!r} for {self.scope!r})"

    def save(self, *args: Any, **kwargs: Any) -> None:
        if self.state in UNFINISHED or self._is_unfinished(kwargs.get("using")):
            raise InvalidTimer(
                "save() is refused for a timer that has not finished. Set or replace one with "
                "arm(), and change one with a queryset's reschedule(), suspend() or retry()."
            )
        super().save(*args, **kwargs)

    def delete(self, using: Any = None, keep_parents: bool = False) -> tuple[int, dict[str, int]]:
        if self._is_unfinished(using):
            raise InvalidTimer(
                "delete() is refused for a timer that has not finished. Use cancel(), or "
                "TimerJob.objects.filter(pk=job.pk).cancel_pending()."
            )
        return super().delete(using, keep_parents)

    def _is_unfinished(self, using: str | None) -> bool:
        """As it is stored, since this instance may be stale."""
        timers = TimerJob.objects.using(using or self._state.db)
        return timers.filter(pk=self.pk, state__in=UNFINISHED).exists()

    @property
    def effect(self) -> SendDelayed:
        """The `SendDelayed` that was stored, with its `data`. It is decoded at each access."""
        return self._effect_with(*envelope.unpack(bytes(self.payload), config().codec))

    @property
    def idempotency_key(self) -> str:
        """A UUID string that is the same on every attempt at this timer.

        Send it with an outside call, so that the other service can ignore a repeat.
        """
        return idempotency_key(self.key_scope or self.scope, self.ordinal, self.created_at)

    @property
    def rule(self) -> Every | Cron | None:
        """The rule of the series that this timer belongs to, if any."""
        series = self._extras.series
        return series.rule if series else None

    @property
    def calendar(self) -> WorkingHours | None:
        """The working hours that it was armed with, if any."""
        return self._extras.calendar

    @property
    def failure(self) -> Failure | None:
        """If this timer calls a failure handler, the `Failure` that it passes. Otherwise `None`."""
        return self._extras.failure

    @property
    def result(self) -> Any:
        """What its function returned, once it is delivered, if that was plain data."""
        return _opened(self.stored_result)

    @property
    def checkpoint(self) -> Any:
        """The latest value that its long function has saved, or `None`."""
        running = self._long_attempt
        return _opened(running.checkpoint if running else self.stored_checkpoint)

    def save_checkpoint(self, value: Any, progress: float | None = None) -> None:
        """In a long function, note how far it has come. The next attempt finds it in `checkpoint`.

        It joins your transaction, so the writes beside it land exactly once. `value` is plain data,
        and `progress` is from 0 to 1. After a cancel it raises `TimerCancelled`.
        """
        if self._long_attempt is None:
            raise RuntimeError(
                "save_checkpoint() is for the current_timer() of a function with atomic=False. Any "
                "other attempt is one transaction, so a checkpoint would roll back with it."
            )
        self._long_attempt.save(value, progress)

    async def asave_checkpoint(self, value: Any, progress: float | None = None) -> None:
        """The async version of `save_checkpoint`."""
        await sync_to_async(self.save_checkpoint)(value, progress)

    def cancel_requested(self) -> bool:
        """Whether a `cancel` or an `arm` has come while this timer was executing."""
        database = self._state.db or router.db_for_write(TimerJob)
        return store_for(database).cancel_requested(self.pk, self.chain_id)

    def _effect_with(self, data: object, caller_context: object) -> SendDelayed:
        return stored_effect(
            event=self.event,
            delay_ms=min(self.delay_ms, MAX_DELAY_MS),  # `at` is checked by the caller's clock
            send_id=self.send_id,
            ordinal=abs(self.ordinal),  # a timer that follows another is stored with a negative one
            data=data,
            caller_context=caller_context,
            id_from_author=self.id_from_author,
        )


def _opened(packed: bytes | memoryview | None) -> Any:
    return None if packed is None else envelope.unpack(bytes(packed), config().codec)[0]


@receiver(pre_save, sender=TimerJob)
def _upgrade_fixture(*, instance: TimerJob, raw: bool, **_: object) -> None:
    """Do for a `dumpdata` of 1.0.0 or 1.1.0 what migration 0004 does for a stored timer."""
    if not raw or instance.kind:
        return
    if bytes(instance.payload).startswith(b"v1 "):
        instance.extras = instance.chain_id = None
    kinds = [kind for kind in ("invocation", "function") if kind in (instance.extras or {})]
    is_message = re.fullmatch(r"_post\.[0-9a-f]{32}", instance.send_id)
    instance.kind = "message" if is_message else next(iter(kinds), "handler")
