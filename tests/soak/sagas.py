"""A caller that starts sagas, whose calls go wrong, and cancels some of those under way."""

import tempfile

from django.db import transaction

from tests.apps.sagas import books
from tests.apps.sagas.models import Saga

from .callers import Caller

MOST_RUNNING = 60
AHEAD = 0.05  # of their share, so that they go on starting during a fault
MISHAPS = ["down", "lost", "slow", "slow lost", "webhook"]


class SagaCaller(Caller):
    def __init__(self, wanted):
        super().__init__()
        self.wanted, self.started = wanted, 0
        #: How much of `wanted` is to be started by now.
        self.share = 0
        self._folder = tempfile.TemporaryDirectory()

    def call(self, chance):
        if self.started >= self.wanted * min(self.share + AHEAD, 1):
            return False
        running = list(Saga.objects.filter(chart_status="active").values_list("pk", flat=True))
        if len(running) >= MOST_RUNNING:
            return False
        with transaction.atomic():
            fields = books.random_fields(chance, MISHAPS)
            saga = Saga.objects.create(**fields, folder=self._folder.name)
            for number in range(chance.choice([1, 1, 2])):
                saga.timers.arm("webhook", after=_soon(chance), send_id=f"webhook {number}")
            if chance.random() < 0.3:
                saga.timers.arm("cancel", after=_soon(chance))
        self.started += 1
        if running and chance.random() < 0.2:
            Saga.objects.get(pk=chance.choice(running)).send("cancel")
        return True


def _soon(chance):
    return f"{chance.randrange(1500)}ms"
