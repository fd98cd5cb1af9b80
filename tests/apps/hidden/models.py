"""Each kind of host with django-safedelete, and the cure that docs/guarantees.md gives."""

from django_fsm import FSMField, transition
from safedelete.models import SafeDeleteModel

from statichart_timers.contrib.fsm import TimedFSM
from statichart_timers.contrib.statemachine import ChartModel
from statichart_timers.models import TimerHost, timer_handler
from tests.apps.charts.charts import CheckoutChart


class Cured:
    def timer_status(self):
        if self.deleted:
            return "deleted"
        return super().timer_status()


class SafeOrder(Cured, TimerHost, SafeDeleteModel):
    @timer_handler("timeout")
    def timeout(self, event):
        self.save()


class SafeInvoice(Cured, TimedFSM, SafeDeleteModel):
    state = FSMField(default="sent")

    @transition(field=state, source="sent", target="overdue", custom={"after": "1d"})
    def timeout(self):
        pass


class SafeCheckout(Cured, SafeDeleteModel, ChartModel):
    chart = CheckoutChart
    note = ""  # the chart writes to it
