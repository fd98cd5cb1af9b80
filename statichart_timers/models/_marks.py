"""What has to be remembered of timers after they have been pruned or moved.

Neither table has a unique key, so that writing to it never waits for another transaction.
"""

from django.db import models

from .._core.limits import MAX_NAME_LENGTH
from ._fields import NameField


class Mark(models.Model):
    """This send id has been used, for `once=True` and `timers_backfill`. It goes with its row."""

    scope = NameField(max_length=MAX_NAME_LENGTH)
    send_id = NameField(max_length=MAX_NAME_LENGTH)

    objects = models.Manager["Mark"]()

    class Meta:
        default_permissions = ()
        indexes = [models.Index(fields=["scope", "send_id"], name="statichart_timers_marked")]


class FreedScope(models.Model):
    """A scope, or how a model's or a tenant's scopes start, whose timers have been moved away.

    Whatever takes that name next counts its ordinals from 1 again. So `schedule` makes the
    idempotency key of a new timer from this row's id too.
    """

    start = NameField(max_length=MAX_NAME_LENGTH)

    objects = models.Manager["FreedScope"]()

    class Meta:
        default_permissions = ()
        indexes = [models.Index(fields=["start"], name="statichart_timers_freed")]
