import uuid

from django.db import models, transaction

from statichart_timers import Discarded, Snooze
from statichart_timers.models import TimerHost, timer_handler


class Effect(models.Model):
    """What a scripted delivery writes. Nothing here is unique, so a repeat shows."""

    scope = models.CharField(max_length=255)
    job_id = models.BigIntegerField()
    at = models.FloatField()
    device = models.ForeignKey("Device", null=True, on_delete=models.CASCADE)


class VisibleOnly(models.Manager):
    def get_queryset(self):
        return super().get_queryset().filter(hidden=False)


class Device(TimerHost, models.Model):
    status = models.CharField(max_length=20, default="active")
    hidden = models.BooleanField(default=False)
    times_offline = models.IntegerField(default=0)

    objects = VisibleOnly()

    def timer_status(self):
        return self.status

    @timer_handler("offline")
    @timer_handler("unplugged")
    def go_offline(self, event):
        self.times_offline += 1
        self.save()

    @timer_handler("remind")
    def remind(self, event):
        self.go_offline(event)
        self.timers.arm("remind", after="1h")

    @timer_handler("hesitate")
    def hesitate(self, event):
        self.go_offline(event)
        return Snooze("5m")

    @timer_handler("notify")
    def notify(self, event):
        self.go_offline(event)
        transaction.on_commit(lambda: 1 / 0, using=self._state.db)

    @timer_handler("decline")
    def decline(self, event):
        return Discarded("declined")


class DeviceProxy(Device):
    class Meta:
        proxy = True


class Token(TimerHost, models.Model):
    id = models.UUIDField(primary_key=True, default=uuid.uuid4)

    @timer_handler("expire")
    def expire(self, event):
        self.delete()


class Seat(TimerHost, models.Model):
    pk = models.CompositePrimaryKey("row", "number")
    row = models.CharField(max_length=5)
    number = models.IntegerField()

    @timer_handler("release")
    def release(self, event):
        self.delete()
