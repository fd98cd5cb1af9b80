"""A saga: reserve each line, charge the card, and ship. If any of it fails, undo the rest."""

from django.db import models, transaction
from django.db.models import F
from statemachine import State, StateChart
from statemachine.contrib.timeout import timeout

from statichart_timers import Retry, timer_function
from statichart_timers.contrib.statemachine import ChartModel, Child, Each, Undo

from . import bank

TWO_WEEKS = 14 * 24 * 60 * 60  # seconds


class SoldOut(Exception):
    pass


class NoSuchAddress(Exception):
    pass


@timer_function(retry=Retry(give_up_on=SoldOut))
def reserve(purchase, event):
    line = purchase.lines.get(pk=event.data)
    enough = Product.objects.filter(pk=line.product_id, stock__gte=line.quantity)
    if not enough.update(stock=F("stock") - line.quantity):
        raise SoldOut(line.product.name)


@reserve.undo
def release(purchase, event, result):
    line = purchase.lines.get(pk=event.data)
    Product.objects.filter(pk=line.product_id).update(stock=F("stock") + line.quantity)


# It writes nothing of ours, so it needs no transaction. On SQLite one would hold up a cancel.
@timer_function(atomic=False, retry=Retry(attempts=5, give_up_on=bank.CardDeclined))
def charge(purchase, event):
    return bank.charge(purchase.card, purchase.cents, idempotency_key=event.idempotency_key)


@charge.undo
def refund(purchase, event, charge_id):
    bank.refund(charge_id, idempotency_key=event.idempotency_key)


@timer_function(retry=Retry(give_up_on=NoSuchAddress))
def book_courier(shipment, event):
    if not shipment.purchase.address:
        raise NoSuchAddress("The courier needs an address.")
    return f"PARCEL-{shipment.pk}"


class PurchaseChart(StateChart):
    reserving = State(
        initial=True,
        invoke=Each(reserve, over=lambda purchase: purchase.lines.values_list("pk", flat=True)),
    )
    charging = State(invoke=charge)
    shipping = State(
        invoke=[
            Child("fulfilment.Shipment", fields=lambda purchase: {"purchase": purchase}),
            timeout(TWO_WEEKS, on="cancel"),
        ]
    )
    # No transition takes the failure of an undo, so the purchase waits here for an operator.
    undoing = State(invoke=Undo())
    complete = State(final=True)
    cancelled = State(final=True)

    done_invoke_reserving = reserving.to(charging)
    done_invoke_charging = charging.to(shipping)
    done_invoke_shipping = shipping.to(complete, cond="was_delivered") | shipping.to(undoing)
    cancel = reserving.to(undoing) | charging.to(undoing) | shipping.to(undoing)
    error_execution = reserving.to(undoing) | charging.to(undoing)
    done_invoke_undoing = undoing.to(cancelled)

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


class Product(models.Model):
    name = models.CharField(max_length=100)
    cents = models.PositiveIntegerField()
    stock = models.PositiveIntegerField()

    def __str__(self):
        return self.name


class Purchase(ChartModel):
    chart = PurchaseChart
    chart_history = "90d"

    card = models.CharField(max_length=40)
    address = models.CharField(max_length=200, blank=True)

    def __str__(self):
        return f"purchase {self.pk}"

    @classmethod
    @transaction.atomic  # so that no worker finds it without its lines
    def place(cls, quantities, **fields):
        purchase = cls.objects.create(**fields)
        for product, quantity in quantities.items():
            purchase.lines.create(product=product, quantity=quantity)
        return purchase

    @property
    def cents(self):
        return sum(line.quantity * line.product.cents for line in self.lines.all())


class Line(models.Model):
    purchase = models.ForeignKey(Purchase, models.CASCADE, related_name="lines")
    product = models.ForeignKey(Product, models.PROTECT)
    quantity = models.PositiveIntegerField()

    def __str__(self):
        return f"{self.quantity} of {self.product}"


class Shipment(ChartModel):
    chart = ShipmentChart
    chart_history = "90d"

    purchase = models.ForeignKey(Purchase, models.CASCADE, related_name="shipments")
    tracking_number = models.CharField(max_length=40, blank=True)

    def __str__(self):
        return f"shipment {self.pk}"
