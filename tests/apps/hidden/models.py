"""Each kind of host with rows that are soft-deleted, or hidden in another way."""

from django.db import models
from django_fsm import FSMField, transition
from model_utils.managers import SoftDeletableManager
from model_utils.models import SoftDeletableModel
from safedelete.models import SafeDeleteModel

from statichart_timers.contrib.fsm import TimedFSM
from statichart_timers.contrib.statemachine import ChartModel
from statichart_timers.models import TimerHost, batch_handler, timer_handler
from tests.apps.charts.charts import CheckoutChart
from tests.apps.core.models import VisibleOnly


class SafeOrder(TimerHost, SafeDeleteModel):
    @timer_handler("timeout")
    def timeout(self, event):
        self.save()


class SafeInvoice(TimedFSM, SafeDeleteModel):
    state = FSMField(default="sent")

    @transition(field=state, source="sent", target="overdue", custom={"after": "1d"})
    def timeout(self):
        pass


class SafeCheckout(SafeDeleteModel, ChartModel):
    chart = CheckoutChart
    note = ""  # the chart writes to it


class RemovableOrder(TimerHost, SoftDeletableModel):
    objects = SoftDeletableManager()  # the inherited one gives a deprecation warning

    @batch_handler("timeout")
    def timeout(cls, fired):
        pass


class Article(models.Model):
    """No host, so only functions are armed for it."""

    hidden = models.BooleanField(default=False)

    objects = VisibleOnly()
