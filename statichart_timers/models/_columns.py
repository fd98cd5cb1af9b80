"""What is stored of a timer."""

from datetime import datetime
from typing import TypeVar

from django.db import models
from django.utils.translation import gettext_lazy as _

from .._core.limits import MAX_NAME_LENGTH
from .._store import clock
from ..schedules._series import Series
from ._errors import ErrorField
from ._extras import Extras
from ._fields import InstantField, NameField
from ._states import State


class TimerColumns(models.Model):
    """The fields of `TimerJob`. They are apart so that its manager need not import it."""

    scope = NameField(_("scope"), max_length=MAX_NAME_LENGTH)
    ordinal = models.BigIntegerField(_("ordinal"))
    # What it is for, and so how it is run: see `_kinds/`. It has no default in the database, so
    # that a process of an older release cannot store a timer that would be misread.
    kind = NameField(_("kind"), max_length=16)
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
    last_error: str = ErrorField(_("last error"), default="", db_default="")  # type: ignore[assignment]
    progress = models.FloatField(_("progress"), null=True)

    created_at: datetime = InstantField(_("created at"))  # type: ignore[assignment]
    due_at: datetime = InstantField(_("due at"))  # type: ignore[assignment]
    run_at: datetime = InstantField(_("next try at"))  # type: ignore[assignment]
    attempted_at = InstantField(_("last tried at"), null=True)
    suspended_at = InstantField(_("suspended at"), null=True)
    resumed_at = InstantField(_("resumed at"), null=True)
    finished_at = InstantField(_("finished at"), null=True)
    dismissed_at = InstantField(_("dismissed at"), null=True)

    # The rest of the effect.
    delay_ms = models.BigIntegerField()
    id_from_author = models.BooleanField()
    payload = models.BinaryField()

    # The fence: a random number that names the running attempt. A counter could repeat after a
    # server crash, since a claim is not flushed to disk. A batch shares one.
    claim = models.BigIntegerField(null=True)
    in_batch = models.BooleanField(default=False, db_default=False)  # its latest attempt was
    # Its row was locked, so it is not tried before this. Unlike a later `run_at`, this keeps its
    # place ahead of its scope's other timers.
    wait_until = InstantField(null=True)
    # Where it runs: see `_core/states.py`. If the code has changed since, its claim corrects this.
    runner: str = NameField(max_length=8, default="", db_default="")  # type: ignore[assignment]
    # A task's priority, counted from 1 for the lowest. Any other timer has 0.
    rank = models.SmallIntegerField(default=0, db_default=0)
    # How often a long function has been lost with its worker since its last checkpoint.
    losses = models.IntegerField(default=0, db_default=0)
    stored_checkpoint = models.BinaryField(null=True)
    stored_result = models.BinaryField(null=True)
    # `retry()` leaves this failed timer alone: it was dismissed, or its key was cancelled or armed.
    superseded = models.BooleanField(default=False, db_default=False)
    # Whether it leaves a `Mark` when it is pruned. An armed timer of release 1.0.0 or 1.1.0 has
    # null, and leaves one, since it may have been armed with `once=True`.
    leaves_mark = models.BooleanField(null=True)
    # What its idempotency key is made from, if not from its scope: the scope that it had before it
    # was moved, or a hash (see `FreedScope`).
    key_scope = NameField(max_length=MAX_NAME_LENGTH, null=True)
    # A rule, a calendar and so on: see `_extras.py`.
    extras = models.JSONField(null=True)
    # A chain is a series, or a timer and its failure step. Only its newest timer has its id, and
    # passes it to the one that follows. So a late cancel or a suspension can find that timer.
    chain_id = models.BigIntegerField(null=True)

    #: True on the job that a replay returns: it was already stored, and nothing was changed.
    conflict = False
    # During an attempt under a `RATE`: just before its claim, by `time.monotonic()`.
    _claimed_at: float | None = None
    # During a task's attempt: it has run, so its result's error must not repeat it.
    _has_returned = False

    class Meta:
        abstract = True

    @property
    def _extras(self) -> Extras:
        return Extras(self.extras)

    @property
    def _series(self) -> Series | None:
        """Its series, without the occurrences that this timer was rescheduled past."""
        extras = self._extras
        if extras.series is None or extras.failure:  # a failure step is due when it is stored
            return extras.series
        return extras.series.moved_to(clock.to_utc(self.due_at))


Job = TypeVar("Job", bound=TimerColumns, covariant=True)
