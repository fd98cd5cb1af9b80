"""Callers that schedule, replay, arm and cancel in the same scopes, and keep their own books."""

import itertools
import time

from django.db import transaction
from django.utils import timezone

from statichart_timers import SendDelayed
from statichart_timers.models import TimerJob
from tests.apps.soak.models import Account, Booking

from .callers import Caller

DELIVERIES = ["default", "batched"]  # mixed within each scope, whose order must hold
ACCOUNTS = 400
BUSY_ACCOUNTS = 6  # they get a third of the calls
MOST_WAITING = 1000  # callers pause for a larger backlog, so that they keep meeting deliveries


class Workload(Caller):
    def __init__(self, wanted):
        super().__init__()
        #: `share` is how much of `wanted` is to be set by now.
        self.wanted, self.share = wanted, 0
        self.accounts = [
            row.pk for row in Account.objects.bulk_create(Account() for _ in range(ACCOUNTS))
        ]
        #: By when each booking had committed, for those whose commit was acknowledged.
        self.committed_at = {}
        self._numbers = itertools.count(1)

    def call(self, chance):
        if len(self.committed_at) > self.wanted * self.share:
            time.sleep(0.5)  # so they go on through each fault, and leave the others some time
        if TimerJob.objects.filter(queue="timers").overdue()[MOST_WAITING:].exists():
            return False
        for _ in range(3):
            self._one_transaction(chance)
        return True

    def _one_transaction(self, chance):
        some = self.accounts[:BUSY_ACCOUNTS] if chance.random() < 1 / 3 else self.accounts
        calls = chance.choices([self._schedule, self._arm, self._cancel], [6, 2, 1], k=5)
        rolls_back = chance.random() < 0.1
        with transaction.atomic():
            account = Account.objects.select_for_update().get(pk=chance.choice(some))
            booked = [call(account, f"key {chance.randrange(12)}", chance) for call in calls]
            transaction.set_rollback(rolls_back)
        self.tally["rollbacks" if rolls_back else "commits"] += 1
        if not rolls_back:
            self.committed_at.update(dict.fromkeys(filter(None, booked), timezone.now()))

    def _schedule(self, account, send_id, chance):
        data = self._data(chance)
        effect = SendDelayed(
            event="credit",
            delay_ms=chance.choice([0, 50, 300, 1000, 2000]),
            send_id=send_id,
            ordinal=data["booking"],
            data=data,
        )
        delivery = chance.choice(DELIVERIES)
        job = TimerJob.objects.schedule(account.timer_scope, effect, delivery=delivery)
        if chance.random() < 0.1:
            assert TimerJob.objects.schedule(account.timer_scope, effect).conflict
        return self._book(account, job, data)

    def _arm(self, account, send_id, chance):
        data = self._data(chance)
        after = f"{chance.randrange(1500)}ms"
        delivery = chance.choice(DELIVERIES)
        job = account.timers.arm(
            "credit", send_id=send_id, after=after, data=data, delivery=delivery
        )
        self._revoke(account, send_id)
        return self._book(account, job, data)

    def _cancel(self, account, send_id, _):
        account.timers.cancel(send_id)
        self._revoke(account, send_id)

    def _data(self, chance):
        [first] = chance.choices(["deliver", "raise", "snooze"], [98, 1, 1])
        return {"booking": next(self._numbers), "first": first}

    def _book(self, account, job, data):
        return Booking.objects.create(
            id=data["booking"],
            account=account,
            send_id=job.send_id,
            job_id=job.pk,
            due_at=job.due_at,
        ).pk

    def _revoke(self, account, send_id):
        """We hold the account's row, so what has not fired by now must never fire."""
        unfired = account.booking_set.filter(send_id=send_id, revoked=False, firing=None)
        unfired.update(revoked=True)
