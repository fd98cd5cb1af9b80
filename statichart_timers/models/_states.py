"""The states of a timer."""

from django.db.models import TextChoices
from django.utils.translation import gettext_lazy as _


class State(TextChoices):
    SCHEDULED = "scheduled", _("scheduled")
    AVAILABLE = "available", _("available")
    RETRYABLE = "retryable", _("retryable")
    SUSPENDED = "suspended", _("suspended")
    EXECUTING = "executing", _("executing")
    DELIVERED = "delivered", _("delivered")
    DISCARDED = "discarded", _("discarded")
    CANCELLED = "cancelled", _("cancelled")
    FAILED = "failed", _("failed")
