"""The states of a timer."""

from django.db.models import TextChoices
from django.utils.translation import gettext_lazy as _


class State(TextChoices):
    """The values of `TimerJob.state`.

    A timer is pending while it is `SCHEDULED`, `AVAILABLE`, `RETRYABLE` or `SUSPENDED`. It is
    `EXECUTING` while its handler runs. It ends as `DELIVERED`, `DISCARDED`, `CANCELLED` or
    `FAILED`.
    """

    SCHEDULED = "scheduled", _("scheduled")
    AVAILABLE = "available", _("available")
    RETRYABLE = "retryable", _("retryable")
    SUSPENDED = "suspended", _("suspended")
    EXECUTING = "executing", _("executing")
    DELIVERED = "delivered", _("delivered")
    DISCARDED = "discarded", _("discarded")
    CANCELLED = "cancelled", _("cancelled")
    FAILED = "failed", _("failed")
