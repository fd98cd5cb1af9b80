"""The work that every contender is given."""

import os
import time
from pathlib import Path

from django.db import models, transaction
from django.db.models import F
from statemachine import State, StateChart
from statemachine.contrib.timeout import timeout

from statichart_timers import timer_function
from statichart_timers.contrib.statemachine import ChartModel, Child
from statichart_timers.models import TimerHost, batch_handler, timer_handler


class Target(TimerHost, models.Model):
    hits = models.IntegerField(default=0)
    at = models.FloatField(null=True)

    @timer_handler("hit")
    def hit(self, event):
        self.hits, self.at = self.hits + 1, time.time()
        self.save()

    @batch_handler("update")
    def update_all(cls, fired):
        work_on_all([row.pk for row, _ in fired], "update")

    @batch_handler("noop")
    def do_nothing(cls, fired):
        work_on_all([row.pk for row, _ in fired], "noop")


def work(key, kind="update"):
    """One ORM UPDATE in atomic(). A "noop" does it for one key in a hundred, to be timed by."""
    if kind == "noop" and key % 100:
        return
    if kind == "hang":
        hang_once(key)
    with transaction.atomic():
        Target.objects.filter(pk=key).update(hits=F("hits") + 1, at=time.time())


def work_on_all(keys, kind):
    """`work` for many keys, in one UPDATE."""
    if keys := [key for key in keys if kind != "noop" or key % 100 == 0]:
        Target.objects.filter(pk__in=keys).update(hits=F("hits") + 1, at=time.time())


def hang_once(key):
    """Leave our pid in a file and wait to be killed, unless that has been done."""
    path = Path(os.environ["BENCH_FOLDER"], str(key))
    if not path.exists():
        path.write_text(str(os.getpid()))
        time.sleep(600)


@timer_function
def charge(order, event):
    work(order.pk)


class ShipmentChart(StateChart):
    moving = State(initial=True)
    arrived = State(final=True)

    arrive = moving.to(arrived)

    def on_enter_moving(self):
        self.send("arrive", delay=1)

    def on_arrive(self):
        work(self.model.pk)


class OrderChart(StateChart):
    charging = State(initial=True, invoke=charge)
    shipping = State(
        invoke=[
            Child("work.Shipment", fields=lambda order: {"pk": order.pk}),
            timeout(3600, on="lose"),
        ]
    )
    complete = State(final=True)
    lost = State(final=True)

    done_invoke_charging = charging.to(shipping)
    done_invoke_shipping = shipping.to(complete)
    lose = shipping.to(lost)

    def on_enter_complete(self):
        work(self.model.pk)


class Shipment(ChartModel):
    chart = ShipmentChart


class Order(ChartModel):
    chart = OrderChart
