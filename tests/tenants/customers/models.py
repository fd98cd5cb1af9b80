from django.db import connection, models
from django_tenants.models import DomainMixin, TenantMixin

from statichart_timers.models import TimerHost, timer_handler


class Customer(TenantMixin):
    pass


class Domain(DomainMixin):
    pass


class Sighting(models.Model):
    """Which schema some code ran in, as Django believes and as PostgreSQL has it."""

    what = models.TextField()
    believed = models.TextField()
    actual = models.TextField()


def note_schema(what):
    actual = models.Func(function="current_schema", output_field=models.TextField())
    Sighting.objects.create(what=what, believed=connection.schema_name, actual=actual)


class Plan(TimerHost, models.Model):
    """All tenants share it."""

    @timer_handler("review")
    def review(self, event):
        note_schema("review")
