"""Multi-table inheritance, under a parent that is a host and under one that is not."""

from django.db import models

from statichart_timers.models import TimerHost, timer_handler


class Site(models.Model):
    pass


class Place(TimerHost, Site):
    seen_as = models.TextField(default="")

    @timer_handler("inspect")
    def inspect(self, event):
        self.seen_as += type(self).__name__
        self.save()


class Restaurant(Place):
    pass


class Bar(Place):
    pass


class Region(models.Model):
    pass


class Postcode(models.Model):
    """No host and no relations to it, so Django deletes it without loading it."""

    code = models.CharField(primary_key=True, max_length=255)
    region = models.ForeignKey(Region, models.CASCADE, null=True)
