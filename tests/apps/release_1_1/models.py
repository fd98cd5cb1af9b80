"""The hosts of what 1.1.0 added to tests/release/stored. Change nothing that is here."""

from pathlib import Path

from django.db import models
from statemachine import State, StateChart
from statemachine.contrib.timeout import timeout

from statichart_timers import Retry, timer_function
from statichart_timers.contrib.statemachine import ChartModel, Child
from statichart_timers.models import TimerHost, failure_handler, timer_handler


class Member(TimerHost, models.Model):
    note = models.TextField(default="")

    @timer_handler("renew")
    def renew(self, event):
        pass

    @timer_handler("charge", retry=Retry(attempts=1))
    def charge(self, event):
        raise ConnectionError("staged")

    @failure_handler("charge")
    def give_up(self, event, failure):
        self.note += f"{event.data} {failure.error_type} {failure.message} {failure.attempts}"
        self.save()


@timer_function(name="release.greet")
def greet(target, event):
    if isinstance(target, str):
        Member.objects.create(note=f"{event.data} {target}")
    else:
        Member.objects.filter(pk=target.pk).update(note=event.data)


@timer_function(name="release.pay", retry=Retry(attempts=1))
def pay(purchase, event):
    if purchase.card == "expired":
        raise ValueError("expired")
    return {"receipt": (purchase.pk, "paid")}


class ParcelChart(StateChart):
    moving = State(initial=True)
    arrived = State(final=True)

    arrive = moving.to(arrived)

    def on_enter_moving(self):
        self.send("arrive", delay="1h")


class Parcel(ChartModel):
    chart = ParcelChart


class PurchaseChart(StateChart):
    paying = State(initial=True, invoke=pay)
    shipping = State(invoke=Child("release_1_1.Parcel"))
    returnable = State(invoke=timeout(7200, on="close"))
    declined = State()
    closed = State(final=True)

    done_invoke_paying = paying.to(shipping, on="keep")
    error_execution = paying.to(declined, on="keep")
    done_invoke_shipping = shipping.to(returnable)
    skip_shipping = shipping.to(returnable)
    close = returnable.to(closed) | declined.to(closed, on="keep")

    def keep(self, data=None, error=None):
        self.model.kept = [*getattr(self.model, "kept", []), error or data]


class Purchase(ChartModel):
    chart = PurchaseChart
    chart_history = "90d"

    card = models.CharField(max_length=20, default="good")


class Review(ChartModel):
    chart = Path(__file__).with_name("review.scxml")
