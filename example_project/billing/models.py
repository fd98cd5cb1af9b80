from datetime import timedelta

from django.core.mail import send_mail
from django.db import models
from django.utils import timezone
from django_fsm import FSMField, transition

from statichart_timers import Retry, current_timer
from statichart_timers.contrib.fsm import TimedFSM
from statichart_timers.models import failure_handler
from statichart_timers.schedules import Every

from . import gateway

# A gateway that is down gets about a day to come back. A declined card is an answer.
RETRY = Retry(attempts=8, backoff=["1m", "10m", "1h", "6h"], give_up_on=gateway.CardDeclined)


def end_of_trial():
    return timezone.now() + timedelta(days=14)


class Subscription(TimedFSM, models.Model):
    """A free trial, then a charge each month. A declined card has a week to be put right."""

    email = models.EmailField()
    card = models.CharField(max_length=40)
    zone = models.CharField(max_length=60, default="UTC")
    state = FSMField(default="trial")
    trial_ends_at = models.DateTimeField(default=end_of_trial)

    def __str__(self):
        return f"subscription of {self.email}"

    def monthly(self):
        return Every(months=1, anchor=self.trial_ends_at, tz=self.zone)

    @transition(
        field=state,
        source=["trial", "active"],
        target="active",
        on_error="past_due",
        custom={"every": monthly, "retry": RETRY},
    )
    def renew(self):
        # A retry has the same key, so it charges nothing twice. The next month has a new one.
        gateway.charge(self.card, idempotency_key=current_timer().idempotency_key)

    @transition(state, source="past_due", target="active", custom={"every": "2d", "retry": RETRY})
    def try_again(self):
        gateway.charge(self.card, idempotency_key=current_timer().idempotency_key)

    @failure_handler("try_again")
    def ask_for_another_card(self, event, failure):
        if failure.error_type == "CardDeclined":
            send_mail("Please check your card", failure.message, None, [self.email])

    @transition(field=state, source="past_due", target="suspended", custom={"after": "7d"})
    def suspend(self): ...

    @transition(field=state, source=["trial", "active", "past_due"], target="cancelled")
    def cancel(self): ...
