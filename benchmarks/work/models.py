"""The work that every contender is given."""

import os
import time
from pathlib import Path

from django.db import models, transaction
from django.db.models import F
from statemachine import State, StateChart

from statichart_timers import timer_function
from statichart_timers.contrib.statemachine import ChartModel, Each
from statichart_timers.models import TimerHost, batch_handler, timer_handler

from . import service

STEPS = 5


class Target(TimerHost, models.Model):
    hits = models.IntegerField(default=0)
    at = models.FloatField(null=True)

    @timer_handler("hit")
    def hit(self, event):
        self.hits, self.at = self.hits + 1, time.time()
        self.save()

    @batch_handler("update")
    def update_all(cls, fired):
        work_on_all([row.pk for row, _ in fired])


def work(key, kind="update"):
    """One ORM UPDATE in atomic()."""
    if kind == "hang":
        hang_once(key)
    with transaction.atomic():
        Target.objects.filter(pk=key).update(hits=F("hits") + 1, at=time.time())


def work_on_all(keys):
    Target.objects.filter(pk__in=keys).update(hits=F("hits") + 1, at=time.time())


def hang_once(key):
    """Leave our pid in a file and wait to be killed, unless that has been done."""
    path = Path(os.environ["BENCH_FOLDER"], str(key))
    if not path.exists():
        path.write_text(str(os.getpid()))
        time.sleep(600)


@timer_function(atomic=False)
async def awaits(key, event):
    await service.await_it()


@timer_function(atomic=False, timeout="1h")
def waits(key, event):
    service.call(event.data)


@timer_function
def blocks(key, event):
    service.call(event.data)


@timer_function
def step(order, event):
    work(order.pk)


class OrderChart(StateChart):
    first = State(initial=True, invoke=step)
    second = State(invoke=step)
    third = State(invoke=step)
    fourth = State(invoke=step)
    fifth = State(invoke=step)
    complete = State(final=True)

    done_invoke_first = first.to(second)
    done_invoke_second = second.to(third)
    done_invoke_third = third.to(fourth)
    done_invoke_fourth = fourth.to(fifth)
    done_invoke_fifth = fifth.to(complete)


class Order(ChartModel):
    chart = OrderChart


@timer_function
def item(fan, event):
    if fan.updates:
        work(event.data)
    return event.data


class FanChart(StateChart):
    spreading = State(initial=True, invoke=Each(item, over=lambda fan: range(1, fan.size + 1)))
    complete = State(final=True)

    done_invoke_spreading = spreading.to(complete)

    def on_enter_complete(self):
        work(0)


class Fan(ChartModel):
    """A function for each of the keys from 1. Then it updates the row with the key 0."""

    chart = FanChart

    size = models.IntegerField()
    updates = models.BooleanField()
