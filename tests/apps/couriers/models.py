from django.db import models
from django_q.tasks import async_task

from statichart_timers.models import TimerHost, timer_handler


class Parcel(TimerHost, models.Model):
    timer_delivery = "gateway"

    notes = models.TextField(default="")

    @timer_handler("track")
    async def track(self, event):
        self.notes += "tracked"
        await self.asave()
        return await self.go_on()

    async def go_on(self):
        """Tests replace this."""

    @timer_handler("notify")
    def notify(self, event):
        async_task("tests.apps.core.tasks.record", "notified")
        self.notes += "notified"
        self.save()
