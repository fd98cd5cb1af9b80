from pathlib import Path

from django.db import models
from django.utils import timezone

from statichart_timers.contrib.statemachine import ChartModel
from statichart_timers.models import timer_handler
from statichart_timers.schedules import WorkingHours

OFFICE = WorkingHours({"mon-fri": "09:00-17:00"}, tz="Europe/Paris", holidays="FR")


class Ticket(ChartModel):
    """A support ticket, which may wait for us for four working hours in all.

    Its states are in ticket.scxml. The chart finds the callbacks here by their names.
    """

    chart = Path(__file__).with_name("ticket.scxml")

    subject = models.CharField(max_length=200)
    escalated_at = models.DateTimeField(null=True, editable=False)

    def __str__(self):
        return f"ticket {self.pk} ({self.subject})"

    def on_enter_new(self):
        self.timers.arm("breach", after="4h", calendar=OFFICE)

    def on_exit_open(self):
        self.timers.suspend("breach")

    def on_enter_open(self):
        self.timers.resume("breach", keep_remaining=True)

    @timer_handler("breach")
    def escalate(self, event):
        self.escalated_at = timezone.now()
        self.save()
