"""Chart models as projects have them: custom fields, a custom save(), and other packages."""

from django.db import models
from django.db.models.signals import pre_save
from django.dispatch import receiver
from model_utils import FieldTracker
from model_utils.fields import MonitorField
from model_utils.models import TimeStampedModel
from simple_history.models import HistoricalRecords
from statemachine import State, StateChart

from statichart_timers.contrib.statemachine import ChartModel


class InvoiceChart(StateChart):
    """Each step calls `action(row)`, which a test supplies."""

    draft = State(initial=True)
    sent = State()

    post = draft.to(sent)
    touch = draft.to(None) | sent.to(None)

    action = None

    def on_enter_draft(self):
        self.on_transition()

    def on_transition(self):
        return InvoiceChart.action and InvoiceChart.action(self.model)


class SetField(models.TextField):
    def from_db_value(self, value, *_):
        return set(value.split())

    def get_prep_value(self, value):
        return " ".join(sorted(value))


class Address:
    """It has no `__eq__`."""

    def __init__(self, *lines):
        self.lines = list(lines)


class AddressField(models.TextField):
    def from_db_value(self, value, *_):
        return Address(*value.splitlines())

    def get_prep_value(self, value):
        return "\n".join(value.lines)


class BufferField(models.BinaryField):
    def from_db_value(self, value, *_):
        return bytearray(value)


class Customer(models.Model):
    pass


class Invoice(ChartModel):
    chart = InvoiceChart

    net = models.IntegerField(default=0)
    gross = models.IntegerField(default=0)
    label = models.TextField(default="")
    stage = models.TextField(default="")
    tags = SetField(default=set)
    address = AddressField(default=Address)
    buffer = BufferField(default=bytearray)
    extras = models.JSONField(default=dict)
    scan = models.FileField(default="")
    customer = models.ForeignKey(Customer, models.CASCADE, null=True)

    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.loaded_net = vars(self).get("net")
        self.loaded_extras = vars(self).get("extras")
        self.remarks = []
        self.gateway = object()

    def save(self, **options):
        self.gross = self.net * 2
        self.stage = self.chart_states
        super().save(**options)


@receiver(pre_save, sender=Invoice)
def set_label(instance, **_):
    instance.label = f"net {instance.net}"


class AuditedInvoice(ChartModel, TimeStampedModel):
    chart = InvoiceChart

    net = models.IntegerField(default=0)
    net_changed = MonitorField(monitor="net")

    # An app with no migrations cannot have a foreign key to the users.
    history = HistoricalRecords(history_user_id_field=models.IntegerField(null=True))
    tracker = FieldTracker(["net"])
