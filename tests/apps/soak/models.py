"""The soak's own books, kept apart from the timers so that they can be held against them."""

import asyncio
import time
from datetime import timedelta

from asgiref.sync import sync_to_async
from django.db import models, transaction
from django.db.models.functions import Now

from statichart_timers import Retry, Snooze, current_timer, timer_function
from statichart_timers.models import TimerHost, batch_handler, failure_handler, timer_handler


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


class Voucher(TimerHost, models.Model):
    """Armed and cancelled in bulk, and expired by a batch handler."""

    timer_delivery = "bulk"

    due_at = models.DateTimeField()
    revoked = models.BooleanField(default=False)
    expiries = models.IntegerField(default=0)
    expired_at = models.DateTimeField(null=True)

    @batch_handler("expire")
    def expire(cls, fired):
        rows = cls.objects.filter(pk__in=[row.pk for row, _ in fired])
        rows.update(expiries=models.F("expiries") + 1, expired_at=Now())
        if any(row.pk % 50_000 == 1500 for row, _ in fired) and len(fired) > 1:
            raise RuntimeError("A planned failure, after which the members are tried alone.")


class Declined(Exception):
    pass


class Meter(TimerHost, models.Model):
    """Has one series at a time. Every fifth occurrence fails, and is handed over."""

    PERIOD = timedelta(seconds=1)

    #: The series that was armed last, or None after a cancel.
    run = models.ForeignKey("Run", null=True, on_delete=models.CASCADE)

    @staticmethod
    def fails(occurrence):
        return occurrence % 5 == 2

    @timer_handler("read", retry=Retry(backoff="100ms", give_up_on=Declined))
    def read(self, event):
        due_at = current_timer().due_at
        self._note(event, due_at)
        first_due_at = Run.objects.get(pk=event.data).first_due_at
        if self.fails(round((due_at - first_due_at) / self.PERIOD)):
            raise Declined

    @failure_handler("read")
    def give_up(self, event, failure):
        self._note(event, None)
        if current_timer().attempts == 1 and current_timer().pk % 10 == 0:
            raise RuntimeError("A planned failure of a failure step.")

    def _note(self, event, due_at):
        Reading.objects.create(run_id=event.data, due_at=due_at, stale=event.data != self.run_id)


class Run(models.Model):
    """A caller's note of one series."""

    first_due_at = models.DateTimeField(null=True)
    #: How many timers it had pending or running, if that was found to be wrong.
    wrong_live_count = models.IntegerField(null=True)


class Reading(models.Model):
    """The write of an occurrence or, with no `due_at`, of its failure handler."""

    run = models.ForeignKey(Run, on_delete=models.CASCADE)
    due_at = models.DateTimeField(null=True)
    stale = models.BooleanField(default=False)  # its series had been cancelled or replaced


class Feed(models.Model):
    """A long function ingests it, piece by piece."""

    pieces = models.IntegerField()
    revoked = models.BooleanField(default=False)

    def ingest_next(self):
        timer = current_timer()
        with transaction.atomic():
            Piece.objects.create(feed=self, number=(number := timer.checkpoint or 0))
            timer.save_checkpoint(number + 1)
            time.sleep(0.03)


class Piece(models.Model):
    """Nothing here is unique, so a repeat shows."""

    feed = models.ForeignKey(Feed, on_delete=models.CASCADE)
    number = models.IntegerField()


@timer_function(atomic=False, timeout="1m", retry=Retry(backoff="200ms"))
def ingest(feed, event):
    while (current_timer().checkpoint or 0) < feed.pieces:
        feed.ingest_next()
        time.sleep(0.1)


@timer_function(atomic=False, timeout="1m", retry=Retry(backoff="200ms"))
async def aingest(feed, event):
    while (current_timer().checkpoint or 0) < feed.pieces:
        await sync_to_async(feed.ingest_next)()
        await asyncio.sleep(0.1)
