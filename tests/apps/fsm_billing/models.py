"""Timed transitions that repeat, retry, or follow a calendar or a function's date."""

from datetime import timedelta

from django.db import models
from django_fsm import FSMField, transition

from statichart_timers import Retry
from statichart_timers.contrib.fsm import TimedFSM
from statichart_timers.models import failure_handler
from statichart_timers.schedules import Cron, Every, WorkingHours

OFFICE = WorkingHours({"mon-fri": "09:00-17:00"}, tz="UTC")


class CardDeclined(Exception):
    pass


RETRY = Retry(attempts=3, backoff=["1m", "1h"], give_up_on=CardDeclined)


class Scripted(TimedFSM, models.Model):
    """A test says what the transitions do by replacing `work`."""

    log = models.TextField(default="")
    started_at = models.DateTimeField(null=True)

    class Meta:
        abstract = True

    def work(self):
        self.log += "work;"


class Payment(Scripted):
    state = FSMField(default="due")

    @transition(field=state, source="due", target="paid", custom={"after": "1h", "retry": RETRY})
    def charge(self):
        return self.work()

    @transition(
        field=state,
        source="guarded",
        target="paid",
        on_error="declined",
        custom={"after": "1h", "retry": RETRY},
    )
    def charge_guarded(self):
        return self.work()

    @failure_handler("charge")
    def charge_failed(self, event, failure):
        return self.recover(event, failure)

    def recover(self, event, failure):
        """A test replaces this. A replaced handler would lose its decorator."""
        self.give_up(event, failure)

    @failure_handler("charge_guarded")
    @transition(field=state, source=["due", "guarded"], target="unpaid")
    def give_up(self, event, failure):
        self.log += f"{event.name}: {failure.error_type} after {failure.attempts};"

    @transition(field=state, source="unpaid", target="closed", custom={"after": "30d"})
    def close(self):
        pass


class Plan(Scripted):
    state = FSMField(default="trial")
    billable = models.BooleanField(default=True)

    def monthly(self):
        return self.started_at and Every(months=1, anchor=self.started_at, tz="UTC")

    @transition(
        field=state,
        source=["trial", "active"],
        target="active",
        on_error="past_due",
        conditions=[lambda plan: plan.billable],
        custom={"every": monthly, "retry": RETRY},
    )
    def renew(self):
        return self.work()

    @transition(field=state, source="past_due", target="active")
    def reactivate(self):
        pass


class Sensor(Scripted):
    """Each state has another kind of series."""

    state = FSMField(default="plain")

    @transition(field=state, source="plain", custom={"every": "1h"})
    @transition(field=state, source="looping", target="looping", custom={"every": "1h"})
    @transition(field=state, source="slowing", target="slow", custom={"every": "1h"})
    @transition(field=state, source="slow", custom={"every": "5h"})
    @transition(field=state, source=["cold", "warm"], target="warm", custom={"every": "1h"})
    @transition(field=state, source="delayed", custom={"after": "10m", "every": "1h"})
    @transition(field=state, source="dated", custom={"at": "started_at", "every": "1h"})
    @transition(field=state, source="limited", custom={"every": Every("1h", times=2)})
    @transition(field=state, source="cron", custom={"every": Cron("0 9 * * *", tz="UTC")})
    @transition(field=state, source="office", custom={"every": "6h", "calendar": OFFICE})
    def poll(self):
        return self.work()

    @transition(field=state, source="*", target="off")
    def switch_off(self):
        pass


class Case(Scripted):
    state = FSMField(default="open")
    urgent = models.BooleanField(default=False)
    allowance = models.CharField(max_length=20, default="4h")

    @transition(
        field=state,
        source="open",
        target="breached",
        custom={
            "after": lambda case: case.allowance,
            "calendar": lambda case: None if case.urgent else OFFICE,
        },
    )
    def breach(self):
        pass


class Concert(models.Model):
    starts_at = models.DateTimeField(null=True)


class Seat(Scripted):
    state = FSMField(default="booked")
    concert = models.ForeignKey(Concert, models.CASCADE)
    notice = models.IntegerField(default=1, null=True)  # days

    def reminder_at(self):
        return self.concert.starts_at and self.concert.starts_at - timedelta(days=self.notice)

    @transition(field=state, source="booked", custom={"at": reminder_at})
    def remind(self):
        return self.work()
