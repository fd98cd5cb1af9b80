from django.db import models

from .._storage.reencrypting import reencrypt_calls


class StoredCall(models.Model):
    """What `Each` and `Undo` have to know of one call. It goes when its machine ends."""

    #: The row's scope. In a table that is one tenant's own, it does not name the tenant.
    scope = models.CharField(max_length=255)
    visit = models.CharField(max_length=16)
    #: Which item of an `Each` it is. The entry numbered -1 is no call, and counts the others.
    number = models.IntegerField()
    remaining = models.IntegerField(default=0)
    #: The scope of an item's child, while that runs.
    child = models.CharField(max_length=255, default="")
    #: The name of its undo, until that has run.
    undo = models.CharField(max_length=255, default="")
    #: That of its invocation. In the entry that counts, it is the number of items.
    turn = models.BigIntegerField(default=0)
    # These two are packed as a timer's payload is.
    data = models.BinaryField(null=True)
    result = models.BinaryField(null=True)

    objects = models.Manager["StoredCall"]()

    _timer_reencrypt = classmethod(reencrypt_calls)  # `reencrypt` calls it

    class Meta:
        app_label = "statichart_timers_charts"
        default_permissions = ()
        constraints = (
            models.UniqueConstraint(fields=["visit", "number"], name="statichart_call_once"),
        )
        indexes = (
            models.Index(fields=["scope"], name="statichart_call_scope"),
            models.Index(
                fields=["scope", "turn", "id"],
                condition=~models.Q(undo=""),
                name="statichart_call_undo",
            ),
        )

    def __str__(self) -> str:
        return f"call {self.pk} of {self.scope}"
