"""What timers cost the host's own django-q2 tasks, and what an idle cluster costs its database."""

import time
import uuid
from contextlib import contextmanager

from django.conf import settings
from django.utils import timezone
from django_q.conf import Conf
from django_q.models import OrmQ
from django_q.signing import SignedPackage

from tests.support.processes import Cluster
from tests.support.servers import kill_all
from tests.support.sql import sql
from tests.support.waiting import wait_until

from . import measures
from .contenders.ours import Ours

STOCK = {"broker_class": None}


class Configured(Ours):
    """Our cluster, with changes to Q_CLUSTER."""

    def __init__(self, name, **q):
        super().__init__(name)
        self._q = q

    def workers(self):
        return [Cluster(q=self._q)]


#: The ORM broker's own polling is "poll". A cluster that only fires timers has no use for it.
IDLERS = [
    Configured("django-q2 alone", **STOCK),
    Configured("with timers"),
    Configured("poll 10", poll=10),
    Configured("poll 10, timer_poll 1 s", poll=10, timer_poll=1),
]


def fetch_rate(q, tasks=200_000, seconds=5):
    """The host's tasks a second that a cluster takes from a long queue on the ORM broker."""
    Ours().reset()
    _enqueue_no_ops(tasks)
    with _cluster(q):
        time.sleep(measures.WARM_UP)
        # Counting the whole queue would take time from the cluster, so it is done just twice.
        before, began = _not_fetched(), time.monotonic()
        time.sleep(seconds)
        after, ended = _not_fetched(), time.monotonic()
    assert after > 0, "The queue ran dry."
    return {"tasks/s": (before - after) / (ended - began)}


def healing(kills=4):
    """The most seconds from `kill -9` of every idle timer process until a timer has fired."""
    ours, worst = Ours(), 0
    ours.reset()
    with _cluster({}) as cluster:
        for key in measures.targets(measures.some_keys(kills)):
            wait_until(lambda: len(cluster.timer_processes) > settings.Q_CLUSTER["workers"])
            time.sleep(measures.chance.uniform(1, 2))
            kill_all(cluster.timer_processes)
            began = time.monotonic()
            ours.schedule([key], delay=0)
            wait_until(measures.hits().filter(pk=key).exists)
            worst = max(worst, time.monotonic() - began)
    return {"timer processes": worst}


@contextmanager
def _cluster(q):
    # Its log tells when it is up, and which process is which.
    with Cluster(q=q | {"log_level": "INFO"}) as cluster:
        yield cluster.ready()


def _enqueue_no_ops(count):
    task = {"id": uuid.uuid4().hex, "name": "no-op", "func": "math.floor", "args": [1]}
    payload = SignedPackage.dumps(task | {"kwargs": {}, "started": timezone.now(), "save": False})
    sql(
        "INSERT INTO django_q_ormq (key, payload, lock) "
        "SELECT %s, %s, now() FROM generate_series(1, %s)",
        *(Conf.CLUSTER_NAME, payload, count),
    )
    sql("ANALYZE django_q_ormq")


def _not_fetched():
    return OrmQ.objects.filter(lock__lte=timezone.now()).count()
