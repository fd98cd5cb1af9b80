"""The manual's saga. Each row has a plan, which says what goes wrong in which of its calls."""

import time

from django.db import models
from statemachine import State, StateChart

from statichart_timers import Retry, timer_function
from statichart_timers.contrib.statemachine import ChartModel, Each, Undo
from statichart_timers.models import timer_handler

from .gateway import Ledger, Refused

RETRY = Retry(attempts=20, backoff="100ms", give_up_on=Refused)


def request(saga, what, event):
    """The plan has a list for `what`: the mishaps of its first requests, each a few words."""
    ledger, key = Ledger(saga), event.idempotency_key
    planned = saga.plan.get(what, [])[ledger.requests(what) :]
    mishaps, is_refused = planned[0].split() if planned else [], what == saga.refused
    ledger.note(what, key, has_effect=not ("down" in mishaps or is_refused))
    if "slow" in mishaps:
        time.sleep(0.2)
    if "cancel" in mishaps:
        saga.send("cancel")
    if "webhook" in mishaps:
        saga.webhook(event)
    if "down" in mishaps or "lost" in mishaps:
        raise ConnectionError(what)
    if is_refused:
        raise Refused(what)
    return key


@timer_function(retry=RETRY)
def reserve(saga, event):
    return saga.entries.create(
        what=(what := f"reserve {event.data}"), key=request(saga, what, event)
    ).pk


@reserve.undo(retry=RETRY)
def release(saga, event, result):
    what = f"undo {saga.entries.get(pk=result).what}"
    saga.entries.create(what=what, key=request(saga, what, event))


@timer_function(retry=RETRY)
def charge(saga, event):
    return request(saga, "charge", event)


@timer_function(retry=RETRY, atomic=False)
def long_charge(saga, event):
    return request(saga, "charge", event)


@charge.undo(retry=RETRY)
@long_charge.undo(retry=RETRY, atomic=False)
def refund(saga, event, result):
    request(saga, "undo charge", event)


def chart_with(function):
    class SagaChart(StateChart):
        reserving = State(initial=True, invoke=Each(reserve, over=lambda saga: range(saga.lines)))
        charging = State(invoke=function)
        shipping = State()
        undoing = State(invoke=Undo())
        complete = State(final=True)
        cancelled = State(final=True)

        done_invoke_reserving = reserving.to(charging)
        done_invoke_charging = charging.to(shipping)
        shipped = shipping.to(complete)
        cancel = reserving.to(undoing) | charging.to(undoing) | shipping.to(undoing)
        error_execution = reserving.to(undoing) | charging.to(undoing)
        done_invoke_undoing = undoing.to(cancelled)

        def on_cancel(self):
            self.model.was_cancelled = True

    return SagaChart


CHARTS = {False: chart_with(charge), True: chart_with(long_charge)}


class Saga(ChartModel):
    lines = models.IntegerField()
    is_long = models.BooleanField()
    plan = models.JSONField()
    refused = models.TextField()  # the call that the service will not make, if any
    folder = models.TextField()  # of the ledgers
    was_cancelled = models.BooleanField(default=False)

    def get_chart(self):
        return CHARTS[self.is_long]

    @timer_handler("webhook")
    def webhook(self, event):
        self.chart_post("shipped", dedup_key="parcel" if self.pk % 2 else None)


class Entry(models.Model):
    """What a call wrote to our own database. Nothing here is unique, so a repeat shows."""

    saga = models.ForeignKey(Saga, models.CASCADE, related_name="entries")
    what = models.TextField()
    key = models.TextField()
