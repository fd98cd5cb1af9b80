"""A caller that arms, moves and cancels timers a thousand at a time."""

import time
from datetime import timedelta

from django.db import transaction
from django.db.models import F
from django.utils import timezone

from statichart_timers.models import TimerJob
from tests.apps.soak.models import Voucher

from .callers import Caller

AT_ONCE = 1000
MOST_WAITING = 4000


class BulkCaller(Caller):
    def __init__(self, timers):
        super().__init__()
        self.wanted = timers
        self.armed = 0
        #: How much of `wanted` it may have armed by now, so that the faults meet all of it.
        self.share = 0

    def call(self, chance):
        waiting = TimerJob.objects.filter(queue="bulk").overdue()
        if self.armed >= self.wanted * self.share or waiting[MOST_WAITING:].exists():
            return False
        vouchers = self._arm(chance)
        first = chance.randrange(AT_ONCE)
        some = vouchers[first : first + AT_ONCE // 10]
        time.sleep(chance.choice([0, 0.05]))  # so that some are being delivered
        chance.choice([self._cancel, self._move])([row.pk for row in some], chance)
        return True

    @transaction.atomic
    def _arm(self, chance):
        due_at = _soon(chance)
        vouchers = Voucher.objects.bulk_create(Voucher(due_at=due_at) for _ in range(AT_ONCE))
        rows = Voucher.objects.filter(pk__range=(vouchers[0].pk, vouchers[-1].pk))
        TimerJob.objects.arm_many(rows, "expire", at=F("due_at"))
        transaction.on_commit(self._count)
        transaction.set_rollback(chance.random() < 0.1)
        return vouchers

    def _count(self):
        self.armed += AT_ONCE

    @transaction.atomic
    def _cancel(self, keys, chance):
        rows = _lock_unexpired(keys)
        TimerJob.objects.cancel_many(rows, "expire")
        rows.update(revoked=True)

    @transaction.atomic
    def _move(self, keys, chance):
        rows = _lock_unexpired(keys)
        rows.update(due_at=_soon(chance))
        TimerJob.objects.arm_many(rows, "expire", at=F("due_at"))


def _lock_unexpired(keys):
    """Newest first, which is the opposite of a batch's order."""
    rows = Voucher.objects.filter(pk__in=keys).order_by("-pk").select_for_update()
    return Voucher.objects.filter(pk__in=[row.pk for row in rows if not row.expiries])


def _soon(chance):
    return timezone.now() + timedelta(milliseconds=chance.choice([0, 100, 500]))
