"""`TimedFSM` beside libraries that hook `save()`."""

from django.db import models
from django_fsm import FSMField, transition
from model_utils import FieldTracker
from model_utils.fields import MonitorField
from model_utils.managers import SoftDeletableManager
from model_utils.models import SoftDeletableModel, TimeStampedModel
from safedelete.models import SafeDeleteModel
from simple_history.models import HistoricalRecords

from statichart_timers.contrib.fsm import TimedFSM


class Offer(TimedFSM, models.Model):
    state = FSMField(default="open")

    class Meta:
        abstract = True

    def work(self):
        pass

    @transition(field=state, source="open", target="lapsed", on_error="bad", custom={"after": "1d"})
    def lapse(self):
        self.work()

    @transition(field=state, source="lapsed", target="closed", custom={"after": "1d"})
    def close(self):
        pass


class TrackedOffer(Offer, TimeStampedModel):
    state_changed = MonitorField(monitor="state")
    tracker = FieldTracker()


class AuditedOffer(Offer):
    note = models.TextField(default="")
    # An app without migrations cannot have a foreign key to the users.
    history = HistoricalRecords(history_user_id_field=models.IntegerField(null=True))


class SafeOffer(Offer, SafeDeleteModel):
    pass


class RemovableOffer(Offer, SoftDeletableModel):
    objects = SoftDeletableManager()  # the inherited one gives a deprecation warning

    def timer_status(self):
        return "removed" if self.is_removed else "active"
