# Django's own test runner is enough for these, hence its assertions.
# ruff: noqa: PT009, PT027

from unittest.mock import patch

from django.test import TestCase

from statichart_timers.testing import TimerClock

from . import gateway
from .models import Subscription


class SubscriptionTests(TestCase):
    def setUp(self):
        self.clock = self.enterContext(TimerClock())
        self.start = self.clock.now()
        gateway.charges.clear()

    def subscribe(self, card="good"):
        return Subscription.objects.create(email="customer@example.com", card=card)

    def days_of_charges(self, within):
        return [(job.due_at - self.start).days for job in self.clock.advance(within)]

    def assert_ends(self, state, *, charges):
        self.assertEqual(Subscription.objects.get().state, state)
        self.assertEqual(list(gateway.charges.values()), charges)

    def test_the_card_is_charged_after_the_trial_and_then_every_30_days(self):
        self.subscribe()
        self.assertEqual(self.days_of_charges(within="80d"), [14, 44, 74])
        self.assert_ends("active", charges=[True, True, True])

    def test_an_extended_trial_ends_later(self):
        subscription = self.subscribe()
        self.clock.advance("10d")
        subscription.extend_trial("1 week")
        subscription.save()
        self.assertEqual(self.days_of_charges(within="20d"), [21])

    def test_a_cancelled_trial_is_never_charged(self):
        subscription = self.subscribe()
        subscription.cancel()
        subscription.save()
        self.clock.advance("80d")
        self.assert_ends("cancelled", charges=[])

    def test_a_declined_card_is_tried_again_after_1_3_and_7_days(self):
        self.subscribe(gateway.DECLINED_CARD)
        self.assertEqual(self.days_of_charges(within="80d"), [14, 15, 17, 21])
        self.assert_ends("lapsed", charges=[False] * 4)

    def test_a_new_card_ends_the_dunning(self):
        self.subscribe(gateway.DECLINED_CARD)
        self.clock.advance("16d")
        Subscription.objects.update(card="good")
        self.assertEqual(self.days_of_charges(within="30d"), [17, 44])
        self.assert_ends("active", charges=[False, False, True, True])

    def test_a_failure_after_the_charge_does_not_charge_twice(self):
        self.subscribe()
        with patch.object(Subscription, "save", side_effect=OSError), self.assertLogs():
            self.assertRaises(OSError, self.clock.advance, "14d")
        self.assert_ends("trial", charges=[True])
        self.clock.advance("1m")
        self.assert_ends("active", charges=[True])
