# Django's own test runner is enough for these, hence its assertions.
# ruff: noqa: PT009

from logging import getLogger
from unittest import mock

from django.test import TestCase

from example_project.billing import gateway
from statichart_timers.models import TimerJob
from statichart_timers.testing import TimerClock

from .models import Purchase


class PurchaseTests(TestCase):
    def setUp(self):
        self.clock = self.enterContext(TimerClock(raise_errors=False))
        self.enterContext(mock.patch.object(getLogger("statichart_timers"), "disabled", True))

    def buy(self, card="good", address="1 High Street"):
        purchase = Purchase.objects.create(item="teapot", cents=3000, card=card, address=address)
        self.clock.advance("1m")
        return purchase

    def assert_ends(self, purchase, state, payments):
        self.clock.advance("1d")
        purchase.refresh_from_db()
        self.assertEqual(purchase.active_states, {state})
        self.assertEqual([each.cents for each in purchase.payments.order_by("pk")], payments)
        self.assertFalse(TimerJob.objects.pending())

    def test_a_delivered_purchase_is_complete(self):
        purchase = self.buy()
        purchase.shipments.get().chart_post("deliver")
        self.assert_ends(purchase, "complete", [3000])
        entered = [step.entered[0] for step in purchase.chart_steps()]
        self.assertEqual(entered, ["charging", "shipping", "complete"])

    def test_a_declined_card_ships_nothing(self):
        purchase = self.buy(card=gateway.DECLINED_CARD)
        self.assert_ends(purchase, "declined", [])
        self.assertFalse(purchase.shipments.exists())

    def test_a_parcel_that_cannot_be_sent_is_refunded(self):
        self.assert_ends(self.buy(address=""), "refunded", [3000, -3000])

    def test_a_lost_parcel_is_refunded(self):
        purchase = self.buy()
        purchase.shipments.get().send("lose")
        self.assert_ends(purchase, "refunded", [3000, -3000])

    def test_two_weeks_of_silence_end_the_shipment_and_refund(self):
        purchase = self.buy()
        self.clock.advance("2 weeks")
        self.assertFalse(purchase.shipments.get().send("deliver"))
        self.assert_ends(purchase, "refunded", [3000, -3000])

    def test_a_gateway_that_stays_down_is_left_to_an_operator(self):
        with mock.patch.object(gateway, "charge", side_effect=ConnectionError):
            purchase = self.buy()
            self.assert_ends(purchase, "charging", [])
        self.assertIn("ConnectionError", TimerJob.objects.failed().get().last_error)
