"""The hosts of the rows in tests/release/stored. Add to them, and change nothing that is here."""

from decimal import Decimal
from pathlib import Path

from django.db import models
from django_fsm import FSMField, transition
from statemachine import State, StateChart

from statichart_timers.contrib.fsm import TimedFSM
from statichart_timers.contrib.statemachine import ChartModel


class Visits:
    def __init__(self):
        self.entered = []

    def on_enter_state(self, target):
        self.entered.append(target.id)


class LoanChart(StateChart):
    listeners = [Visits]

    out = State(initial=True)
    late = State()
    returned = State(final=True)

    lapse = out.to(late)
    give_back = out.to(returned) | late.to(returned)

    def on_enter_out(self):
        self.rate = Decimal("0.25")
        self.model.desk = "north"
        self.send("lapse", 4, currency="EUR", delay="1h", send_id="due")

    def on_lapse(self, days, currency, caller_context):
        [visits] = self.active_listeners
        self.model.note = f"{days * self.rate} {currency} {visits.entered} {caller_context}"
        self.send("give_back", delay="1d")


class Loan(ChartModel):
    chart = LoanChart

    note = models.TextField(default="")


class Ticket(ChartModel):
    chart = Path(__file__).with_name("ticket.scxml")


class Bill(TimedFSM, models.Model):
    state = FSMField(default="sent")
    void_at = models.DateTimeField(null=True)
    reminders = models.IntegerField(default=0)

    @transition(field=state, source="sent", target=None, custom={"after": "1h"})
    def remind(self):
        self.reminders += 1

    @transition(field=state, source="sent", target="overdue", custom={"after": "2h"})
    def mark_overdue(self):
        pass

    @transition(field=state, source="overdue", target="void", custom={"at": "void_at"})
    def void(self):
        pass
