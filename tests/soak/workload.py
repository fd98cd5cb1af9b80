"""Callers that schedule, replay, arm and cancel in the same scopes, and keep their own books."""

import itertools
import random
import time
from collections import Counter

from django.db import Error, connection, transaction
from django.utils import timezone

from statichart_timers import SendDelayed
from statichart_timers.models import TimerJob
from tests.apps.soak.models import Account, Booking

ACCOUNTS = 400
BUSY_ACCOUNTS = 6  # they get a third of the calls
MOST_WAITING = 1000  # callers pause for a larger backlog, so that they keep meeting deliveries


class Workload:
    def __init__(self):
        self.accounts = [
            row.pk for row in Account.objects.bulk_create(Account() for _ in range(ACCOUNTS))
        ]
        self.stopping = False
        self.pausing = False
        self.tally = Counter()
        #: By when each booking had committed, for those whose commit was acknowledged.
        self.committed_at = {}
        self._numbers = itertools.count(1)

    def call_until_stopped(self, seed):
        chance = random.Random(seed)
        while not self.stopping:
            try:
                if self.pausing or TimerJob.objects.overdue()[MOST_WAITING:].exists():
                    time.sleep(0.1)
                    continue
                for _ in range(10):
                    self._one_transaction(chance)
            except Error as error:
                self.tally["deadlocks" if "deadlock" in str(error) else "lost connections"] += 1
                connection.close()
                time.sleep(0.2)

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
        job = TimerJob.objects.schedule(account.timer_scope, effect)
        if chance.random() < 0.1:
            assert TimerJob.objects.schedule(account.timer_scope, effect).conflict
        return self._book(account, job, data)

    def _arm(self, account, send_id, chance):
        data = self._data(chance)
        after = f"{chance.randrange(1500)}ms"
        job = account.timers.arm("credit", send_id=send_id, after=after, data=data)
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
