import os

from django.db import models

from statichart_timers.models import TimerHost, timer_handler

#: Which code this process runs: "old" or "new".
CODE = os.environ["CODE"]


class Order(TimerHost, models.Model):
    expirations = models.IntegerField(default=0)

    @timer_handler("expire")
    def expire(self, event):
        self.expirations += 1
        self.save()


class Promise(models.Model):
    """A timer that has to fire, as its caller saw it."""

    job_id = models.BigIntegerField()
    idempotency_key = models.TextField()
    kind = models.TextField()
    code = models.TextField()


class Firing(models.Model):
    """Written by each delivery, in its transaction. Nothing here is unique, so a repeat shows."""

    job_id = models.BigIntegerField()
    idempotency_key = models.TextField()
    code = models.TextField()
