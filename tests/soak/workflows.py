"""A caller that starts order workflows, and interrupts those that are under way."""

import time

from tests.apps.purchases.models import Purchase

from .callers import Caller

MOST_RUNNING = 30


class WorkflowCaller(Caller):
    def call(self, chance):
        time.sleep(chance.random() / 4)
        running = list(Purchase.objects.filter(chart_status="active"))
        if running and chance.random() < 0.4:
            chance.choice(running).send(chance.choice(["again", "again", "cancel"]))
        elif len(running) < MOST_RUNNING:
            Purchase.objects.create(
                is_declined=chance.random() < 0.1, shipping_ms=chance.choice([1, 200, 1000])
            )
        return True
