from pathlib import Path

from django.db import models
from django.utils import timezone

from statichart_timers.contrib.statemachine import ChartModel


class Ticket(ChartModel):
    """A support ticket. Its states and all its deadlines are in ticket.scxml."""

    chart = Path(__file__).with_name("ticket.scxml")

    subject = models.CharField(max_length=200)
    escalated_at = models.DateTimeField(null=True, editable=False)

    def __str__(self):
        return f"ticket {self.pk} ({self.subject})"

    def on_enter_escalated(self):
        """The chart finds this by its name, and what it changes is saved with the step."""
        self.escalated_at = timezone.now()
