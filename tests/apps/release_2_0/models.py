"""The hosts of what 2.0.0 added to tests/release/stored. Change nothing that is here."""

from pathlib import Path

from django.db import models
from statemachine import State, StateChart

from statichart_timers import Retry, current_timer, timer_function
from statichart_timers.contrib.statemachine import ChartModel, Each, Undo


class Line(models.Model):
    """What a function has done."""

    text = models.TextField()


def write(text):
    Line.objects.create(text=text)


@timer_function(name="release.load", atomic=False, retry=Retry(backoff="10m"))
def load(key, event):
    timer = current_timer()
    if timer.checkpoint is None:
        timer.save_checkpoint(event.data, progress=0.5)
        raise ConnectionError("staged")
    return timer.checkpoint


@timer_function(name="release.book")
def book(trip, event):
    write(f"{trip.pk}: booked {event.data}")
    return (event.data, "ticket")


@book.undo
def unbook(trip, event, result):
    write(f"{trip.pk}: gave back {result}")


class TripChart(StateChart):
    booking = State(initial=True, invoke=Each(book, over=lambda trip: ["hotel", "flight"]))
    booked = State()
    undoing = State(invoke=Undo())
    paid = State(final=True)
    cancelled = State(final=True)

    done_invoke_booking = booking.to(booked)
    pay = booked.to(paid)
    cancel = booking.to(undoing) | booked.to(undoing)
    done_invoke_undoing = undoing.to(cancelled)


class Trip(ChartModel):
    chart = TripChart
    chart_history = "90d"


class Basket(ChartModel):
    chart = Path(__file__).with_name("basket.scxml")
