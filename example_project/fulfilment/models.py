"""An order workflow: charge the card, wait for the shipment, and refund if that fails."""

from django.db import models
from statemachine import State, StateChart
from statemachine.contrib.timeout import timeout

from example_project.billing import gateway
from statichart_timers import Retry, timer_function
from statichart_timers.contrib.statemachine import ChartModel, Child

TWO_WEEKS = 14 * 24 * 60 * 60  # seconds


class NoSuchAddress(Exception):
    pass


@timer_function(retry=Retry(attempts=5, give_up_on=gateway.CardDeclined))
def charge(purchase, event):
    gateway.charge(purchase.card, idempotency_key=event.idempotency_key)
    purchase.payments.create(cents=purchase.cents)


@timer_function
def refund(purchase, event):
    gateway.refund(purchase.card, idempotency_key=event.idempotency_key)
    purchase.payments.create(cents=-purchase.cents)


@timer_function(retry=Retry(give_up_on=NoSuchAddress))
def book_courier(shipment, event):
    if not shipment.purchase.address:
        raise NoSuchAddress("The courier needs an address.")
    return f"PARCEL-{shipment.pk}"


class PurchaseChart(StateChart):
    charging = State(initial=True, invoke=charge)
    shipping = State(
        invoke=[
            Child("fulfilment.Shipment", fields=lambda purchase: {"purchase": purchase}),
            timeout(TWO_WEEKS, on="give_up"),
        ]
    )
    # No transition takes the failure of a refund, so it ends as a failed timer that someone sees.
    refunding = State(invoke=refund)
    complete = State(final=True)
    declined = State(final=True)
    refunded = State(final=True)

    done_invoke_charging = charging.to(shipping)
    error_execution = charging.to(declined, cond="was_declined")
    done_invoke_shipping = shipping.to(complete, cond="was_delivered") | shipping.to(refunding)
    give_up = shipping.to(refunding)
    done_invoke_refunding = refunding.to(refunded)

    def was_declined(self, error):
        return getattr(error, "error_type", None) == "CardDeclined"

    def was_delivered(self, data):
        return data["delivered"]


class ShipmentChart(StateChart):
    booking = State(initial=True, invoke=book_courier)
    on_the_way = State()
    delivered = State(final=True, donedata=lambda: {"delivered": True})
    failed = State(final=True, donedata=lambda: {"delivered": False})

    done_invoke_booking = booking.to(on_the_way, on="keep_tracking_number")
    error_execution = booking.to(failed)
    deliver = on_the_way.to(delivered)  # the courier's webhook would send these two
    lose = on_the_way.to(failed)

    def keep_tracking_number(self, data):
        self.model.tracking_number = data


class Purchase(ChartModel):
    chart = PurchaseChart
    chart_history = "90d"

    item = models.CharField(max_length=100)
    cents = models.PositiveIntegerField()
    card = models.CharField(max_length=40)
    address = models.CharField(max_length=200, blank=True)

    def __str__(self):
        return f"purchase {self.pk} ({self.item})"


class Shipment(ChartModel):
    chart = ShipmentChart
    chart_history = "90d"

    purchase = models.ForeignKey(Purchase, models.CASCADE, related_name="shipments")
    tracking_number = models.CharField(max_length=40, blank=True)

    def __str__(self):
        return f"shipment {self.pk}"


class Payment(models.Model):
    """A line in our own books. A refund is negative."""

    purchase = models.ForeignKey(Purchase, models.CASCADE, related_name="payments")
    cents = models.IntegerField()
