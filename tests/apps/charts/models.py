from pathlib import Path

from django.db import models

from statichart_timers.contrib.statemachine import ChartModel
from statichart_timers.models import timer_handler

from .charts import CheckoutChart

#: The charts that tests have declared, by the name that a `Run` stores.
CHARTS = {}


class Checkout(ChartModel):
    chart = CheckoutChart

    amount = models.IntegerField(default=0)
    note = models.TextField(default="")
    state = models.CharField(max_length=20, default="the host's own")
    extras = models.JSONField(default=dict)
    changed_at = models.DateTimeField(auto_now=True)

    @timer_handler("nudge")
    def nudge(self, event):
        self.note += "nudged "
        self.save()


class AnyChart(ChartModel):
    chart_invokes = {}  # tests add to it

    source = models.TextField()
    note = models.TextField(default="")

    class Meta:
        abstract = True

    def get_chart(self):
        return CHARTS.get(self.source) or Path(self.source)

    def on_enter_noted(self, caller_context):
        self.note += f"noted {caller_context}"

    def on_enter_broken(self):
        raise RuntimeError("the row's callback failed")

    def bad_query(self):
        return list(type(self).objects.raw("SELECT * FROM no_such_table"))


class Run(AnyChart):
    pass


class TrustedRun(AnyChart):
    chart_trusted = True
