from django.db import models


class StoredStep(models.Model):
    """One entry of a machine's history. Read them with `row.chart_steps()`."""

    #: The row's scope. In a table that is one tenant's own, it does not name the tenant.
    scope = models.CharField(max_length=255)
    at = models.DateTimeField()
    expires_at = models.DateTimeField()
    event = models.TextField(default="")
    #: Ids of states, with a space between them.
    exited = models.TextField(default="")
    entered = models.TextField(default="")
    cause = models.CharField(max_length=20)
    #: Of a function that has failed, whose name is then the `event`.
    error_type = models.TextField(default="", db_default="")

    class Meta:
        app_label = "statichart_timers_charts"
        default_permissions = ()
        indexes = (
            models.Index(fields=["scope", "id"], name="statichart_step_scope"),
            models.Index(fields=["expires_at"], name="statichart_step_expiry"),
        )

    def __str__(self) -> str:
        return f"step {self.pk} of {self.scope}"
