import time

from django.db import connection, models, transaction
from django_fsm import FSMField, transition
from statemachine import State, StateChart

from statichart_timers.contrib.fsm import TimedFSM
from statichart_timers.contrib.statemachine import ChartModel
from statichart_timers.models import TimerHost, batch_handler, failure_handler, timer_handler
from tests.tenants.customers.models import note_schema


class Order(TimerHost, models.Model):
    note = models.TextField(default="")

    @timer_handler("expire")
    def expire(self, event):
        self.note += f"{event.data} in {connection.tenant.domains.get()};"
        self.save()

    @timer_handler("look")
    def look(self, event):
        note_schema("delivery")
        transaction.on_commit(lambda: note_schema("callback"))

    @batch_handler("sweep")
    def sweep(cls, fired):
        note_schema(" ".join(sorted(row.note for row, _ in fired)))

    @timer_handler("charge")
    def charge(self, event):
        raise RuntimeError

    @failure_handler("charge")
    def give_up(self, event, failure):
        note_schema("gave up")

    @timer_handler("go wrong")
    def go_wrong(self, event):
        self.expire(event)
        if event.data == "bad query":
            connection.cursor().execute("SELECT 1 / 0")
        elif event.data == "slow query":
            connection.cursor().execute("SELECT pg_sleep(60)")
        elif event.data == "slow code":
            time.sleep(60)
        elif event.data == "wanders off":
            connection.set_schema("elsewhere", include_public=False)
            connection.cursor().execute("SELECT 1")
        raise RuntimeError(event.data)


class Invoice(TimedFSM, models.Model):
    state = FSMField(default="sent")

    @transition(field=state, source="sent", target="overdue", custom={"after": "1h"})
    def mark_overdue(self):
        pass

    @transition(field=state, source="sent", target="paid")
    def pay(self):
        pass


class TicketChart(StateChart):
    waiting = State(initial=True)
    answered = State(final=True)
    escalated = State(final=True)

    answer = waiting.to(answered)
    escalate = waiting.to(escalated)

    def on_enter_waiting(self):
        self.send("escalate", delay="1h", send_id="deadline")

    def on_exit_waiting(self):
        self.cancel_event("deadline")


class Ticket(ChartModel):
    chart = TicketChart
