from django.db import models, transaction
from django.utils import timezone

from statichart_timers import Snooze
from statichart_timers.models import TimerHost, timer_handler


class Alarm(TimerHost, models.Model):
    @timer_handler("ring")
    def ring(self, event):
        """With a duration as its data, it rings again after that."""
        Ring.objects.create()
        if event.data:
            self.timers.arm("ring", after=event.data, data=event.data)

    @timer_handler("ring later")
    def ring_later(self, event):
        transaction.on_commit(lambda: self.timers.arm("ring", after="1h"))

    @timer_handler("doze")
    def doze(self, event):
        return Snooze(event.data)

    @timer_handler("jam")
    def jam(self, event):
        Ring.objects.create()
        transaction.on_commit(Ring.objects.create)
        raise ValueError("jammed")


class Ring(models.Model):
    at = models.DateTimeField(default=timezone.now)
