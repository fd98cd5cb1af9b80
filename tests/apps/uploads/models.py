import time

from django.db import models

from statichart_timers.models import TimerHost, timer_handler


class Upload(TimerHost, models.Model):
    chunks = models.IntegerField(default=3)
    pings = models.IntegerField(default=0)

    @timer_handler("ping")
    def ping(self, event):
        self.pings += 1
        self.save(update_fields=["pings"])

    @timer_handler("nap", timeout="200ms")
    def nap(self, event):
        time.sleep(60)


class Chunk(models.Model):
    """Nothing here is unique, so a repeat shows."""

    upload = models.ForeignKey(Upload, on_delete=models.CASCADE)
    number = models.IntegerField()
