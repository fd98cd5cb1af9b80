"""A host for each type of primary key."""

from django.db import models
from django.db.models.functions import Now

from statichart_timers.models import TimerHost, timer_handler


class LowerCaseField(models.CharField):
    def get_prep_value(self, value):
        return super().get_prep_value(value).lower()


class Host(TimerHost, models.Model):
    hits = models.IntegerField(default=0)

    class Meta:
        abstract = True

    @timer_handler("hit")
    def hit(self, event):
        self.hits += 1
        self.save(update_fields=["hits"])


class ByInstant(Host):
    id = models.DateTimeField(primary_key=True, db_default=Now())


class ByPrice(Host):
    id = models.DecimalField(primary_key=True, max_digits=6, decimal_places=2)


class ByCode(Host):
    id = LowerCaseField(primary_key=True, max_length=20)


class ByName(Host):
    id = models.CharField(primary_key=True, max_length=20)


class ByBytes(Host):
    id = models.BinaryField(primary_key=True)


class ByLink(Host):
    instant = models.OneToOneField(ByInstant, models.CASCADE, primary_key=True)


class Slot(Host):
    pk = models.CompositePrimaryKey("room", "starts")
    room = models.IntegerField()
    starts = models.DateTimeField()


class Mixed(Host):
    pk = models.CompositePrimaryKey("token", "day", "hour", "length", "open", "price", "address")
    token = models.UUIDField()
    day = models.DateField()
    hour = models.TimeField()
    length = models.DurationField()
    open = models.BooleanField()
    price = models.ForeignKey(ByPrice, models.CASCADE)
    address = models.GenericIPAddressField()
