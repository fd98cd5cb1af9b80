from django_q.models import OrmQ

from benchmarks.work.models import Fan, Order, work
from statichart_timers import Delivered, DeliveryBackend, SendDelayed
from statichart_timers.models import TimerJob
from tests.support.processes import Cluster

from . import AN_HOUR, Contender, empty

timers = TimerJob.objects


class PlainDelivery(DeliveryBackend):
    """It does what the peers' jobs do. The default delivery also loads and locks the row."""

    def deliver(self, scope, effect):
        work(int(scope.partition(":")[2]), effect.event)
        return Delivered()


def scope(key):
    return f"work.target:{key}"


def effect(delay, event):
    return SendDelayed(event=event, delay_ms=int(delay * 1000), send_id="bench", ordinal=1)


class Ours(Contender):
    name = "ours"
    tables = [TimerJob._meta.db_table, OrmQ._meta.db_table]
    delivery = "plain"
    event = None  # the name of the kind of work, unless it is given
    q = {}  # changes to Q_CLUSTER

    def schedule(self, keys, delay=AN_HOUR, kind="update"):
        for key in keys:
            timers.schedule(scope(key), effect(delay, self.event or kind), delivery=self.delivery)
        return keys

    def cancel(self, handles):
        for key in handles:
            timers.cancel(scope(key), "bench")

    def fill(self, keys, kind="update"):
        pairs = [(scope(key), effect(0, self.event or kind)) for key in keys]
        timers.schedule_many(pairs, delivery=self.delivery)

    def workers(self):
        return [Cluster(q={"timer_workers": self.processes} | self.q)]


class OurWorkflows(Ours):
    size = 600  # of a fan-out

    def reset(self):
        empty(*self.tables, Order._meta.db_table, Fan._meta.db_table)

    def enqueue(self, keys):
        for key in keys:
            Order.objects.create(pk=key)

    def fan_out(self, size, updates):
        Fan.objects.create(size=size, updates=updates)
