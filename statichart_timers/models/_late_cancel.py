from django.db import models


class LateCancel(models.Model):
    """A cancel that found its timer executing. Upkeep deletes it once that attempt has ended.

    It has no foreign key and no unique one, so writing it takes no lock that a delivery needs.
    """

    job_id = models.BigIntegerField(db_index=True)

    objects = models.Manager["LateCancel"]()

    class Meta:
        default_permissions = ()


def cancelled_late() -> models.Q:
    """The timers for which a late cancel is on record.

    An attempt can end before a late cancel commits. Until upkeep or a claim settles that
    timer, its state says that it will be retried, though it never will.
    """
    return models.Q(pk__in=LateCancel.objects.values("job_id"))
