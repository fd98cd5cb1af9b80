"""The soak's own books, kept apart from the timers so that they can be held against them."""

from django.db import models
from django.db.models.functions import Now

from statichart_timers import Snooze, current_timer
from statichart_timers.models import TimerHost, timer_handler


class Account(TimerHost, models.Model):
    balance = models.IntegerField(default=0)

    @timer_handler("credit")
    def credit(self, event):
        job = current_timer()
        Firing.objects.create(booking_id=event.data["booking"], postponed=job.run_at != job.due_at)
        self.balance += 1
        self.save()
        if job.run_at == job.due_at:
            if event.data["first"] == "raise":
                raise RuntimeError("A planned failure.")
            if event.data["first"] == "snooze":
                return Snooze("200ms")
        return None


class Booking(models.Model):
    """A caller's note of one timer, written in the transaction that stored it."""

    id = models.BigIntegerField(primary_key=True)
    account = models.ForeignKey(Account, on_delete=models.CASCADE)
    send_id = models.CharField(max_length=20)
    job_id = models.BigIntegerField()
    due_at = models.DateTimeField()
    revoked = models.BooleanField(default=False)

    class Meta:
        indexes = [models.Index(fields=["account", "send_id", "revoked"])]


class Firing(models.Model):
    """A delivery's write. Nothing here is unique, so a repeat shows."""

    booking = models.ForeignKey(Booking, on_delete=models.CASCADE, db_constraint=False)
    at = models.DateTimeField(db_default=Now())
    postponed = models.BooleanField(default=False)  # by a back-off or a snooze
