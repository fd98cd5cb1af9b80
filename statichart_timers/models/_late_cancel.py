from django.db import models


class LateCancel(models.Model):
    """A cancel that found its timer executing. Upkeep deletes it once that attempt has ended.

    It has no foreign key and no unique one, so writing it takes no lock that a delivery needs.
    """

    job_id = models.BigIntegerField(db_index=True)

    objects = models.Manager["LateCancel"]()

    class Meta:
        default_permissions = ()
