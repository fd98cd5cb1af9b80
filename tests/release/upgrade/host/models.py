from django.db import models

from statichart_timers.models import TimerHost, timer_handler


class Order(TimerHost, models.Model):
    expirations = models.IntegerField(default=0)

    @timer_handler("expire")
    def expire(self, event):
        self.expirations += 1
        self.save()


class Firing(models.Model):
    """Written by each delivery, in its transaction. Nothing here is unique, so a repeat shows."""

    job_id = models.BigIntegerField()
    idempotency_key = models.TextField()
