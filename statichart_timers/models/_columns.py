"""What is stored of a timer."""

from datetime import datetime
from typing import TypeVar

from django.db import models
from django.utils.translation import gettext_lazy as _

from .._core.limits import MAX_NAME_LENGTH
from ._fields import InstantField, NameField
from ._states import State


class TimerColumns(models.Model):
    """The fields of `TimerJob`. They are apart so that its manager need not import it."""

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

    class Meta:
        abstract = True


Job = TypeVar("Job", bound=TimerColumns, covariant=True)
