"""The timer: a row in the host's database."""

import uuid
from datetime import datetime
from typing import ClassVar

from django.db import models, router
from django.db.models import Q
from django.db.models.functions import Substr
from django.utils.translation import gettext_lazy as _

from .._conf import config
from .._core.effects import SendDelayed
from .._core.limits import MAX_CALLER_ORDINAL, MAX_DELAY_MS, MAX_NAME_LENGTH
from .._core.states import FINISHED, INTERRUPTED, PENDING, READY
from .._payload import envelope
from .._store import clock, store_for
from ._fields import InstantField, NameField
from ._manager import TimerManager
from ._states import State

_IDEMPOTENCY_NAMESPACE = uuid.UUID("5b0c3f0e-7d52-4a0b-9a55-1e6f3c8d2b74")

# The scope, spelt so that a statement can pick these indexes and no other: see routines.sql.
_SCOPE = Substr("scope", 1)


class TimerJob(models.Model):
    scope = NameField(_("scope"), max_length=MAX_NAME_LENGTH)
    ordinal = models.BigIntegerField(_("ordinal"))
    send_id = NameField(_("send id"), max_length=MAX_NAME_LENGTH)
    event = NameField(_("event"), max_length=MAX_NAME_LENGTH)
    queue = NameField(_("queue"), max_length=MAX_NAME_LENGTH)
    delivery = NameField(_("delivery"), max_length=MAX_NAME_LENGTH)
    timeout = models.FloatField(_("timeout"), null=True)
    state = NameField(
        _("state"), max_length=16, choices=State, default="scheduled", db_default="scheduled"
    )
    attempts = models.IntegerField(_("attempts"), default=0, db_default=0)
    discard_status = models.CharField(
        _("discard status"), max_length=MAX_NAME_LENGTH, default="", db_default=""
    )
    last_error = models.TextField(_("last error"), default="", db_default="")

    created_at: datetime = InstantField(_("created at"))  # type: ignore[assignment]
    due_at: datetime = InstantField(_("due at"))  # type: ignore[assignment]
    run_at: datetime = InstantField(_("next try at"))  # type: ignore[assignment]
    attempted_at = InstantField(_("last tried at"), null=True)
    suspended_at = InstantField(_("suspended at"), null=True)
    finished_at = InstantField(_("finished at"), null=True)

    # The rest of the effect.
    delay_ms = models.BigIntegerField()
    id_from_author = models.BooleanField()
    payload = models.BinaryField()

    # The fence: a random number that names the running attempt. A counter could repeat after a
    # server crash, since a claim is not flushed to disk.
    claim = models.BigIntegerField(null=True)
    # Its key was cancelled or armed again since. It is stored only for a timer that has failed.
    superseded = models.BooleanField(default=False, db_default=False)

    #: True on the job that a replay returns: it was already stored, and nothing was changed.
    conflict = False

    objects: ClassVar[TimerManager] = TimerManager()

    class Meta:
        verbose_name = _("timer")
        verbose_name_plural = _("timers")
        base_manager_name = "objects"  # so that `refresh_from_db` never reads from a replica
        constraints = [
            models.UniqueConstraint(fields=["scope", "ordinal"], name="statichart_timers_dedup"),
            models.UniqueConstraint(
                _SCOPE, condition=Q(state="executing"), name="statichart_timers_executing"
            ),
            models.UniqueConstraint(
                fields=["scope", "send_id"],
                condition=Q(ordinal__gt=MAX_CALLER_ORDINAL, attempted_at=None, finished_at=None),
                name="statichart_timers_armed",
            ),
        ]
        indexes = [
            models.Index(
                fields=["queue", "run_at", "id"],
                condition=Q(state__in=READY),
                name="statichart_timers_due",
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
        ]

    def __str__(self) -> str:
        # Quoted, so that whatever the names hold stays on one line of a log.
        return f"timer {self.pk} ({self.event!r} for {self.scope!r})"

    @property
    def effect(self) -> SendDelayed:
        """What was scheduled, decoded afresh."""
        data, caller_context = envelope.unpack(bytes(self.payload), config().codec)
        return SendDelayed(
            event=self.event,
            delay_ms=min(self.delay_ms, MAX_DELAY_MS),  # `at` is checked by the caller's clock
            send_id=self.send_id,
            ordinal=self.ordinal,
            data=data,
            caller_context=caller_context,
            id_from_author=self.id_from_author,
        )

    @property
    def idempotency_key(self) -> str:
        """The dedup key as a UUID string: the same on every attempt, and safe in an HTTP header."""
        ordinal = str(self.ordinal)
        if self.ordinal > MAX_CALLER_ORDINAL:
            # `arm` counts with the table's ids, which `loaddata` sets back to the highest one left.
            # `dumpdata` keeps milliseconds.
            ordinal += f"@{clock.to_utc(self.created_at).isoformat(timespec='milliseconds')}"
        return str(uuid.uuid5(_IDEMPOTENCY_NAMESPACE, f"{ordinal}:{self.scope}"))

    def cancel_requested(self) -> bool:
        """Whether a `cancel` or an `arm` has come while this timer was executing."""
        database = self._state.db or router.db_for_write(TimerJob)
        return store_for(database).cancel_requested(self.pk)
