"""Cancels that came while their timers were executing."""

from django.db import models
from django.db.models import Q
from django.db.models.expressions import RawSQL

from .._store.base import CANCELLED_LATE


class LateCancel(models.Model):
    """A cancel that found its timer executing. Upkeep deletes it once that attempt has ended.

    It has no foreign key and no unique one, so writing it takes no lock that a delivery needs.
    """

    job_id = models.BigIntegerField(db_index=True)
    # It also reaches whatever that attempt stored: see `chain_id` in `_columns.py`.
    chain_id = models.BigIntegerField(null=True)

    objects = models.Manager["LateCancel"]()

    class Meta:
        default_permissions = ()
        indexes = [models.Index(fields=["chain_id"], name="statichart_timers_late_chain")]


def cancelled_late() -> Q:
    """The timers that a late cancel has reached.

    An attempt can end before that cancel commits. Until upkeep or a claim settles it, the state of
    the timer, or of the one that follows it, says that it will fire, though it never will.
    """
    return Q(pk__in=RawSQL(CANCELLED_LATE, ()))
