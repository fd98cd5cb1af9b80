# Django's own test runner is enough for these, hence its assertions.
# ruff: noqa: PT009

from django.core import mail
from django.test import TestCase

from statichart_timers.testing import TimerClock

from .models import Order
from .tasks import clear_expired_orders


class OrderTests(TestCase):
    def setUp(self):
        self.clock = self.enterContext(TimerClock())

    def test_a_paid_order_gets_one_receipt(self):
        order = Order.place("teapot")
        order.pay(), order.pay()
        self.clock.advance("0s")
        self.assertEqual([each.subject for each in mail.outbox], [f"Your receipt for {order}"])

    def test_expired_orders_are_cleared_at_night(self):
        Order.place("teapot"), Order.place("kettle").pay()
        clear_expired_orders.start()
        self.clock.advance("26h")
        self.assertEqual(Order.objects.get().item, "kettle")
