"""An order workflow that keeps books of its own: each visit of a state, and what reached it."""

from pathlib import Path

from django.db import models
from statemachine import State, StateChart
from statemachine.contrib.timeout import timeout

from statichart_timers import Retry, timer_function
from statichart_timers.contrib.statemachine import ChartModel, Child
from tests.apps.core.script import ScriptDelivery


class Declined(Exception):
    pass


@timer_function(retry=Retry(backoff="100ms", give_up_on=Declined))
def charge(purchase, event):
    Charge.objects.create(visit_id=purchase.visit_id)
    purchase.reach("function")
    if purchase.is_declined:
        raise Declined(purchase.visit_id)
    return purchase.visit_id


def parcel_fields(purchase):
    return {"visit_id": purchase.visit_id, "purchase": purchase}


class PurchaseChart(StateChart):
    charging = State(initial=True, invoke=charge)
    shipping = State(
        invoke=[Child("purchases.Parcel", fields=parcel_fields), timeout(3600, on="cancel")]
    )
    complete = State(final=True)
    declined = State(final=True)
    cancelled = State(final=True)

    # The second transition would show a result that came twice.
    done_invoke_charging = charging.to(shipping, on="take") | shipping.to.itself(
        internal=True, on="take"
    )
    error_execution = charging.to(declined, on="take_failure")
    done_invoke_shipping = shipping.to(complete, on="take")
    again = charging.to.itself(on="interrupt") | shipping.to.itself(on="interrupt")
    cancel = charging.to(cancelled, on="interrupt") | shipping.to(cancelled, on="interrupt")
    note = charging.to.itself(internal=True) | shipping.to.itself(internal=True)

    def on_enter_state(self, event, target):
        if not target.final and not (self.model.visit_id and not self.model.visit.is_over):
            self.model.visit = Visit.objects.create()

    def on_exit_state(self, transition):
        if not transition.internal:
            self.model.visit.is_over = True
            self.model.visit.save(update_fields=["is_over"])

    def on_note(self):
        self.model.notes += 1

    def take(self, data, source):
        Result.objects.create(visit_id=self.model.visit_id, meant_for=data)
        self.model.reach(f"result of {source.id}")

    def take_failure(self, error):
        Result.objects.create(visit_id=self.model.visit_id, meant_for=int(error.message))
        self.model.reach("failure")

    def interrupt(self):
        Visit.objects.filter(pk=self.model.visit_id).update(was_interrupted=True)


class ParcelChart(StateChart):
    moving = State(initial=True)
    arrived = State(final=True, donedata="visit_number")

    arrive = moving.to(arrived)

    def on_enter_moving(self):
        self.send("arrive", delay=self.model.purchase.shipping_ms)
        self.model.purchase.reach("start of child")

    def on_arrive(self):
        self.model.arrived_late = self.model.visit.is_over
        self.model.purchase.reach("end of child")
        self.model.purchase.chart_post("note")

    def visit_number(self):
        return self.model.visit_id


class Purchase(ChartModel):
    chart = PurchaseChart

    visit = models.ForeignKey("Visit", null=True, on_delete=models.CASCADE)
    is_declined = models.BooleanField(default=False)
    shipping_ms = models.IntegerField(default=1)
    notes = models.IntegerField(default=0)
    #: Where its workflow stops, the first time that it gets there, and the path of that `Gate`.
    stops_at = models.TextField(default="")
    gate = models.TextField(default="")

    def reach(self, place):
        if place == self.stops_at and not (used := Path(f"{self.gate}.used")).exists():
            used.touch()
            ScriptDelivery().gate(self.gate)


class Parcel(ChartModel):
    chart = ParcelChart

    purchase = models.ForeignKey(Purchase, on_delete=models.CASCADE)
    visit = models.ForeignKey("Visit", on_delete=models.CASCADE)
    arrived_late = models.BooleanField(default=False)  # after its parent had left the state


class Visit(models.Model):
    """One stay of a purchase in a state that invokes something."""

    is_over = models.BooleanField(default=False)
    was_interrupted = models.BooleanField(default=False)  # by a caller's event


class Charge(models.Model):
    """The write of the function. Nothing here is unique, so a repeat shows."""

    visit = models.ForeignKey(Visit, on_delete=models.CASCADE)


class Result(models.Model):
    """A result or a failure that the chart took, during `visit`."""

    visit = models.ForeignKey(Visit, on_delete=models.CASCADE)
    meant_for = models.BigIntegerField()
