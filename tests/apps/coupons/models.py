from django.db import models
from django.db.models import F

from statichart_timers import current_timer
from statichart_timers.models import TimerHost, batch_handler, failure_handler, timer_handler
from tests.apps.core.script import ScriptDelivery


class Call(models.Model):
    """One call of a handler, with the keys of the rows that it got."""

    rows = models.JSONField()


class Script(ScriptDelivery):
    def run(self, steps):
        for name, *arguments in steps or []:
            if (answer := getattr(self, name)(*arguments)) is not None:
                return answer
        return None

    def edit(self, pk, status):
        Coupon.objects.filter(pk=pk).update(status=status)

    def timers_of(self, pk, call, options):
        getattr(Coupon(pk=pk).timers, call)(current_timer().send_id, **options)

    def in_batch(self, name, *arguments):
        """`current_timer()` is `None` in a batch handler that has several timers."""
        job = current_timer()
        return getattr(self, name)(*arguments) if job is None or job.in_batch else None

    def dangle(self):
        Coupon.objects.create(parent_id=10**9)


class Coupon(TimerHost, models.Model):
    """Its handlers count a hit, and then take the steps in the timer's data."""

    timer_delivery = "bulk"

    status = models.CharField(max_length=20, default="active")
    hits = models.IntegerField(default=0)
    ends_at = models.DateTimeField(null=True)
    parent = models.ForeignKey("self", null=True, on_delete=models.CASCADE)

    def timer_status(self):
        return self.status

    @timer_handler("one")
    def one(self, event):
        assert current_timer().scope == self.timer_scope
        Call.objects.create(rows=[self.pk])
        self.hits += 1
        self.save()
        return Script().run(event.data)

    @batch_handler("many")
    def many(cls, fired):
        keys = [row.pk for row, _ in fired]
        Call.objects.create(rows=keys)
        cls.objects.filter(pk__in=keys).update(hits=F("hits") + 1)
        return {row: Script().run(event.data) for row, event in fired if event.data}

    @failure_handler("many")
    def give_up(self, event, failure):
        self.status = failure.error_type
        self.save()
