# Django's own test runner is enough for these, hence its assertions.
# ruff: noqa: PT009

from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import holidays
from django.test import TestCase

from statichart_timers.testing import TimerClock

from .models import Ticket

FRIDAY = datetime(2031, 1, 3, 15, tzinfo=ZoneInfo("Europe/Paris"))
DAYS_OFF = holidays.country_holidays("FR")


def next_working_day(moment):
    while True:
        moment += timedelta(days=1)
        if moment.weekday() < 5 and moment.date() not in DAYS_OFF:
            return moment


class TicketTests(TestCase):
    def setUp(self):
        self.clock = self.enterContext(TimerClock(FRIDAY))

    def open_ticket(self):
        return Ticket.objects.create(subject="It is broken")

    def escalated_at(self, ticket):
        ticket.refresh_from_db()
        return ticket.escalated_at

    def test_the_weekend_does_not_count(self):
        ticket = self.open_ticket()
        self.clock.advance("1 week")
        self.assertEqual(self.escalated_at(ticket), FRIDAY.replace(day=6, hour=11))

    def test_the_sla_stands_still_while_we_wait_for_the_customer(self):
        ticket = self.open_ticket()
        self.clock.advance("1h")
        ticket.send("reply")
        self.clock.advance("5d")
        self.assertEqual(ticket.timers.remaining("breach"), timedelta(hours=3))
        ticket.send("comment")  # on Wednesday at 16:00
        self.clock.advance("1 week")
        self.assertEqual(self.escalated_at(ticket), FRIDAY.replace(day=9, hour=11))

    def test_a_silent_customers_ticket_is_solved_and_closed(self):
        ticket = self.open_ticket()
        ticket.send("reply")
        for wait, state in [("6d", "answered"), ("3d", "solved"), ("7d", "closed")]:
            self.clock.advance(wait)
            ticket.refresh_from_db()
            self.assertEqual((ticket.active_states, ticket.datamodel["reminders"]), ({state}, 2))
        self.assertIsNone(ticket.escalated_at)
        self.assertFalse(ticket.timers.all().filter(finished_at=None))

    def test_three_years_of_tickets_each_get_four_working_hours(self):
        opened, expected = FRIDAY, {}
        while opened.year < 2034:
            self.clock.advance_to(opened)
            ticket = self.open_ticket()
            self.clock.advance("1h")
            ticket.send("reply")
            back = next_working_day(opened).replace(hour=16)
            self.clock.advance_to(back)
            ticket.send("comment")  # one hour today, and so two are left
            expected[ticket.pk] = next_working_day(back).replace(hour=11)
            opened = next_working_day(opened + timedelta(days=10))
        self.clock.advance("2 weeks")
        self.assertEqual(dict(Ticket.objects.values_list("pk", "escalated_at")), expected)
