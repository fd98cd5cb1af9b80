"""A host's own uses of django-q2."""

import time

from django_q.brokers.orm import ORM

from statichart_timers.broker import TimerBrokerMixin

from .models import Effect


def record(name, seconds=0):
    time.sleep(seconds)
    Effect.objects.create(scope=name, job_id=0, at=time.time())


class OwnBroker(TimerBrokerMixin, ORM):
    pass
