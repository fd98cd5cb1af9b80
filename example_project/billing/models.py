from datetime import timedelta

from django.db import models
from django.utils import timezone
from django_fsm import RETURN_VALUE, FSMField, transition

from statichart_timers import current_timer, parse_duration
from statichart_timers.contrib.fsm import TimedFSM

from . import gateway

TRIAL = timedelta(days=14)
PERIOD = timedelta(days=30)


def end_of_trial():
    return timezone.now() + TRIAL


class Subscription(TimedFSM, models.Model):
    """A free trial, then a charge every 30 days. A declined one is tried three more times."""

    email = models.EmailField()
    card = models.CharField(max_length=40)
    state = FSMField(default="trial")
    bill_at = models.DateTimeField(default=end_of_trial)

    def __str__(self):
        return f"subscription of {self.email}"

    @transition(field=state, source="trial")
    def extend_trial(self, by):
        self.bill_at += parse_duration(by)  # the save moves the timer

    @transition(
        field=state,
        source=["trial", "active"],
        target=RETURN_VALUE("active", "past_due"),
        custom={"at": "bill_at"},
    )
    def bill(self):
        return "active" if self._charge() else "past_due"

    # These two have no target, so a declined retry leaves the later ones running.

    @transition(field=state, source="past_due", custom={"after": "1d"})
    def first_retry(self):
        if self._charge():
            self.reactivate()

    @transition(field=state, source="past_due", custom={"after": "3d"})
    def second_retry(self):
        if self._charge():
            self.reactivate()

    @transition(
        field=state,
        source="past_due",
        target=RETURN_VALUE("active", "lapsed"),
        custom={"after": "7d"},
    )
    def last_retry(self):
        return "active" if self._charge() else "lapsed"

    @transition(field=state, source="past_due", target="active")
    def reactivate(self):
        pass

    @transition(field=state, source=["trial", "active", "past_due"], target="cancelled")
    def cancel(self):
        pass

    def _charge(self):
        # A worker can die between the charge and our commit. The timer then fires again with the
        # same key, and the provider charges nothing more.
        charged = gateway.charge(self.card, idempotency_key=current_timer().idempotency_key)
        if charged:
            self.bill_at += PERIOD
        return charged
