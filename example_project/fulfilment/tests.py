# Django's own test runner is enough for these, hence its assertions.
# ruff: noqa: PT009

from logging import getLogger
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

from django.test import TestCase

from statichart_timers.models import TimerJob
from statichart_timers.testing import TimerClock

from . import bank
from .models import Product, Purchase


class PurchaseTests(TestCase):
    def setUp(self):
        self.clock = self.enterContext(TimerClock(raise_errors=False))
        self.enterContext(mock.patch.object(getLogger("statichart_timers"), "disabled", True))
        folder = self.enterContext(TemporaryDirectory())
        self.enterContext(self.settings(BANK_LEDGER=Path(folder, "bank")))
        self.teapot = Product.objects.create(name="teapot", cents=2000, stock=5)
        self.cup = Product.objects.create(name="cup", cents=500, stock=5)

    def buy(self, cups=2, card="good", address="1 High Street"):
        purchase = Purchase.place({self.teapot: 1, self.cup: cups}, card=card, address=address)
        self.clock.advance("0s")
        return purchase

    def assert_ends(self, purchase, state, money, stock=(5, 5)):
        self.clock.advance("30d")
        purchase.refresh_from_db()
        self.assertEqual(purchase.active_states, {state})
        self.assertEqual(bank.statement(purchase.card), money)
        self.assertEqual(tuple(each.stock for each in Product.objects.order_by("pk")), stock)
        self.assertFalse(TimerJob.objects.pending())

    def test_a_delivered_purchase_is_complete(self):
        purchase = self.buy()
        purchase.shipments.get().chart_post("deliver")
        self.assert_ends(purchase, "complete", [3000], stock=(4, 3))
        entered = [step.entered[0] for step in purchase.chart_steps()]
        self.assertEqual(entered, ["reserving", "charging", "shipping", "complete"])

    def test_a_line_that_is_sold_out_releases_the_others(self):
        self.assert_ends(self.buy(cups=6), "cancelled", [])

    def test_a_declined_card_ships_nothing(self):
        purchase = self.buy(card=bank.DECLINED_CARD)
        self.assert_ends(purchase, "cancelled", [])
        self.assertFalse(purchase.shipments.exists())

    def test_a_parcel_that_cannot_be_sent_is_refunded(self):
        self.assert_ends(self.buy(address=""), "cancelled", [3000, -3000])

    def test_two_weeks_of_silence_end_the_shipment_and_refund(self):
        purchase = self.buy()
        self.clock.advance("2 weeks")
        self.assertFalse(purchase.shipments.get().send("deliver"))
        self.assert_ends(purchase, "cancelled", [3000, -3000])

    def test_a_cancel_after_a_lost_answer_is_refunded(self):
        def lose_the_answer(*arguments, charge=bank.charge, **options):
            charge(*arguments, **options)
            raise ConnectionError

        with mock.patch.object(bank, "charge", lose_the_answer):
            purchase = self.buy()
        purchase.send("cancel")
        self.assert_ends(purchase, "cancelled", [3000, -3000])

    def test_a_refund_that_fails_for_good_waits_for_an_operator(self):
        with mock.patch.object(bank, "refund", side_effect=ConnectionError):
            purchase = self.buy(address="")
            self.assert_ends(purchase, "undoing", [3000], stock=(4, 3))
        self.assertEqual(Purchase.objects.stuck().get(), purchase)
        purchase.chart_retry()
        self.assert_ends(purchase, "cancelled", [3000, -3000])
