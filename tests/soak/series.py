"""A caller that starts, replaces and cancels series."""

import time

from django.db import transaction

from statichart_timers.models import TimerJob
from tests.apps.soak.models import Meter, Run

from .callers import Caller

METERS = 12


class SeriesCaller(Caller):
    def __init__(self):
        super().__init__()
        self._meters = [Meter.objects.create().pk for _ in range(METERS)]

    def call(self, chance):
        time.sleep(chance.random())
        with transaction.atomic():
            meter = Meter.objects.select_for_update().get(pk=chance.choice(self._meters))
            _check_live_timers(meter)
            if meter.run and chance.random() < 0.2:
                _cancel(meter)
            else:
                _arm(meter, delivery=chance.choice(["default", "batched"]))
        return True

    def finish(self):
        """End every series, so that the table can run empty."""
        for key in self._meters:
            with transaction.atomic():
                meter = Meter.objects.select_for_update().get(pk=key)
                _check_live_timers(meter)
                _cancel(meter)


def _arm(meter, delivery):
    meter.run = Run.objects.create()
    meter.save()
    job = meter.timers.arm(
        "read", after="200ms", every=Meter.PERIOD, data=meter.run_id, delivery=delivery
    )
    Run.objects.filter(pk=meter.run_id).update(first_due_at=job.due_at)


def _cancel(meter):
    meter.timers.cancel("read")
    meter.run = None
    meter.save()


def _check_live_timers(meter):
    """Before a series is replaced, which would hide that it had broken off."""
    if meter.run_id is not None:
        live = TimerJob.objects.filter(scope=meter.timer_scope, finished_at=None)
        if (count := [job.effect.data for job in live].count(meter.run_id)) != 1:
            Run.objects.filter(pk=meter.run_id).update(wrong_live_count=count)
