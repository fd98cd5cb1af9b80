from django.db import models
from django.utils import timezone
from django_fsm import FSMField, transition

from statichart_timers import Retry, current_timer
from statichart_timers.contrib.fsm import TimedFSM
from statichart_timers.models import TimerHost, failure_handler, timer_handler
from tests.apps.core.script import ScriptDelivery


class CardDeclined(Exception):
    pass


CHARGE = Retry(4, backoff=["1m", "1h"], give_up_on=CardDeclined)


class Entry(models.Model):
    """What a handler writes. Nothing here is unique, so a repeat shows."""

    kind = models.CharField(max_length=20)
    key = models.CharField(max_length=40)
    at = models.DateTimeField(default=timezone.now)
    detail = models.JSONField(null=True)


class Script(ScriptDelivery):
    def decline(self):
        raise CardDeclined("no funds")

    def run(self, steps):
        for name, *arguments in steps:
            if (answer := getattr(self, name)(*arguments)) is not None:
                return answer
        return None


class Plan(TimerHost, models.Model):
    """Its handlers write an `Entry`, and then take the steps in a field: see `ScriptDelivery`."""

    status = models.CharField(max_length=20, default="active")
    on_event = models.JSONField(default=list)
    on_failure = models.JSONField(default=list)

    def timer_status(self):
        return self.status

    @timer_handler("charge", retry=CHARGE)
    @timer_handler("charge once", retry=Retry(attempts=1))
    @timer_handler("renew", retry=Retry(backoff="1m", give_up_on=CardDeclined))
    def handle(self, event):
        Entry.objects.create(kind=event.name, key=event.idempotency_key, detail=event.data)
        return Script().run(self.on_event)

    @failure_handler("charge")
    @failure_handler("charge once")
    def give_up(self, event, failure):
        detail = [failure.error_type, failure.message, failure.attempts, event.data]
        Entry.objects.create(kind="gave up", key=event.idempotency_key, detail=detail)
        return Script().run(self.on_failure)

    def will(self, *steps, on_failure=()):
        self.on_event, self.on_failure = list(steps), list(on_failure)
        self.save()
        return self


def timed_by(*keys):
    return {"retry": CHARGE} | {key: lambda row, key=key: row.timing.get(key) for key in keys}


class TimedPlan(TimedFSM, models.Model):
    """A `Plan` whose "charge" is a timed transition. A test sets `timing` on the class."""

    state = FSMField(default="new")
    status = models.CharField(max_length=20, default="active")
    on_event = models.JSONField(default=list)
    on_failure = models.JSONField(default=list)

    timing = None
    timer_status, will = Plan.timer_status, Plan.will

    @transition(field=state, source="once", custom=timed_by("after", "calendar"))
    @transition(field=state, source="series", custom=timed_by("every", "calendar"))
    def charge(self):
        Entry.objects.create(kind="charge", key=current_timer().idempotency_key)
        return Script().run(self.on_event)

    @failure_handler("charge")
    def give_up(self, event, failure):
        return Plan.give_up(self, event, failure)
