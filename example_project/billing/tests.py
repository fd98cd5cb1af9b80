# Django's own test runner is enough for these, hence its assertions.
# ruff: noqa: PT009

import logging
from calendar import monthrange
from datetime import datetime
from unittest.mock import patch
from zoneinfo import ZoneInfo

from django.core import mail
from django.test import TestCase

from statichart_timers.models import TimerJob
from statichart_timers.testing import TimerClock

from . import gateway
from .models import Subscription

NEW_YORK = ZoneInfo("America/New_York")
START = datetime(2031, 1, 17, 22, tzinfo=NEW_YORK)  # so the trial ends on 31 January


class SubscriptionTests(TestCase):
    def setUp(self):
        self.clock = self.enterContext(TimerClock(START, raise_errors=False))
        self.subscription = Subscription.objects.create(
            email="customer@example.com", card="good", zone="America/New_York"
        )
        gateway.charges.clear()
        logging.disable()  # each declined charge would print its traceback
        self.addCleanup(logging.disable, logging.NOTSET)

    def use_card(self, card):
        Subscription.objects.update(card=card)

    def days_of_charges(self, within):
        with patch.object(gateway, "charge", wraps=gateway.charge) as charge:
            due = {job.idempotency_key: job.due_at for job in self.clock.advance(within)}
        keys = [call.kwargs["idempotency_key"] for call in charge.call_args_list]
        return [f"{due[key].astimezone(NEW_YORK):%b %d}" for key in keys]

    def assert_ends(self, state, *, charges):
        self.assertEqual(Subscription.objects.get().state, state)
        self.assertEqual(list(gateway.charges.values()), charges)

    def test_three_years_of_charges_keep_the_customers_day_and_hour(self):
        fired = self.clock.advance_to(START.replace(year=2034))
        month_ends = [
            datetime(year, month, monthrange(year, month)[1], 22, tzinfo=NEW_YORK)
            for year in (2031, 2032, 2033)
            for month in range(1, 13)
        ]
        self.assertEqual([job.due_at for job in fired], month_ends)
        self.assert_ends("active", charges=[True] * 36)

    def test_three_years_of_trouble_charge_each_month_once(self):
        for month in range(36):
            due = self.subscription.timers.due_at("renew").astimezone(NEW_YORK)
            self.assertEqual((due.day, due.hour), (monthrange(due.year, due.month)[1], 22))
            self.use_card(gateway.DECLINED_CARD if month % 3 == 0 else "good")
            if month % 2:
                with patch.object(gateway, "charge", side_effect=ConnectionError):
                    self.clock.advance_to(due)
                    self.clock.advance("5h")
            self.clock.advance_to(max(due, self.clock.now()))
            self.clock.advance("3d")
            self.use_card("good")
            self.clock.advance("3d")
            self.assertEqual(sum(gateway.charges.values()), month + 1)
        self.assertEqual(Subscription.objects.get().state, "active")
        self.assertEqual(TimerJob.objects.all().pending().count(), 1)

    def test_a_cancelled_trial_is_never_charged(self):
        self.subscription.cancel()
        self.subscription.save()
        self.clock.advance("80d")
        self.assert_ends("cancelled", charges=[])

    def test_a_declined_card_is_tried_for_a_week_and_then_suspended(self):
        self.use_card(gateway.DECLINED_CARD)
        self.assertEqual(self.days_of_charges("80d"), ["Jan 31", "Feb 02", "Feb 04", "Feb 06"])
        self.assert_ends("suspended", charges=[False] * 4)
        self.assertEqual([each.to for each in mail.outbox], [["customer@example.com"]] * 3)

    def test_a_new_card_ends_the_dunning_and_the_day_stays(self):
        self.use_card(gateway.DECLINED_CARD)
        self.clock.advance("17d")
        self.use_card("good")
        self.assertEqual(self.days_of_charges("60d"), ["Feb 04", "Feb 28", "Mar 31"])
        self.assert_ends("active", charges=[False, False, True, True, True])

    def test_a_long_outage_of_the_gateway_is_left_for_an_operator_to_retry(self):
        with patch.object(gateway, "charge", side_effect=ConnectionError):
            self.clock.advance("20d")
        self.assert_ends("trial", charges=[])
        TimerJob.objects.filter(state="failed").retry()
        self.assertEqual(self.days_of_charges("30d"), ["Jan 31", "Feb 28"])
        self.assert_ends("active", charges=[True, True])

    def test_a_failure_after_the_charge_does_not_charge_twice(self):
        with patch.object(Subscription, "save", side_effect=OSError):
            self.clock.advance("14d")
        self.assert_ends("trial", charges=[True])
        self.clock.advance("1h")
        self.assert_ends("active", charges=[True])
