"""Two hours in the life of the shop, so that the admin has something to show."""

import logging
import random
from datetime import timedelta

from django.core.management import call_command
from django.db import transaction
from django.db.models import F

from example_project.billing.models import Subscription
from example_project.fulfilment import bank
from example_project.fulfilment.models import Product, Purchase
from example_project.support.models import Ticket
from statichart_timers.models import TimerJob

from .models import Order
from .tasks import clear_expired_orders

ITEMS = ["teapot", "kettle", "saucer", "strainer", "caddy"]


def add_samples():
    dice = random.Random(1)
    _add_a_stuck_purchase()
    _add_the_last_hour(dice)
    with transaction.atomic():
        for _ in range(120):
            _place(dice, dice.triangular(0, 60, 5))
        _add_trouble(dice)
        clear_expired_orders.start()
        Subscription.objects.create(email="customer@example.com", card="good", zone="Europe/Paris")
        Ticket.objects.create(subject="The kettle leaks")
        teapot, saucer = (
            Product.objects.create(name=name, cents=cents, stock=20)
            for name, cents in (("teapot", 3000), ("saucer", 400))
        )
        for address in "1 High Street", "":  # the second cannot be sent, and is refunded
            Purchase.place({teapot: 1, saucer: 4}, card="good", address=address)


def _place(dice, minutes):
    return Order.place(dice.choice(ITEMS), pay_within=timedelta(minutes=minutes))


def _add_a_stuck_purchase():
    """It cannot be sent, and the bank is down for its refund. That is over, so Retry mends it."""
    kettle = Product.objects.create(name="kettle", cents=4500, stock=20)
    purchase = Purchase.place({kettle: 1}, card="good", address="")
    log = logging.getLogger("statichart_timers")
    bank.refunds_are_down = log.disabled = True
    try:
        while not Purchase.objects.filter(pk=purchase.pk).stuck().exists():
            purchase.timers.all().filter(state="retryable").make_due()
            call_command("timers_fire", verbosity=0)
    finally:
        bank.refunds_are_down = log.disabled = False


def _add_the_last_hour(dice):
    """These timers really fire, and are then moved into the past."""
    with transaction.atomic():
        orders = [_place(dice, 0) for _ in range(180)]
        for order in orders[::5]:
            order.pay()
        Order.objects.filter(pk__in=[order.pk for order in orders[1::15]]).update(status="closed")
    call_command("timers_fire", verbosity=0)
    with transaction.atomic():
        for order in orders:
            ago = timedelta(minutes=dice.triangular(0, 60, 5))
            times = ["created_at", "due_at", "run_at", "attempted_at", "finished_at"]
            order.timers.all().update(**{name: F(name) - ago for name in times})


def _add_trouble(dice):
    # An event that no handler takes, as when a deploy has not reached the cluster yet.
    for _ in range(4):
        _place(dice, 25).timers.arm("remind", after="0s", data={"channel": "email"})
    # A model that was renamed under its timer, which is on its last attempt.
    TimerJob.objects.arm("shop.basket:7", "expire", after="0s", data={"items": ITEMS[:2]})
    TimerJob.objects.filter(scope="shop.basket:7").update(attempts=19)
    _place(dice, 45).timers.all().suspend()
    _place(dice, 5)
