"""One order workflow, as a chart and on DBOS. Each of its three steps is `work`."""

import threading
from functools import cache

from django.db import connection

from benchmarks.work.models import Order, Shipment, work

from . import AN_HOUR, Contender, function
from .ours import Ours


class Charts(Ours):
    tables = [*Ours.tables, Order._meta.db_table, Shipment._meta.db_table]

    def start(self, keys):
        for key in keys:
            Order.objects.create(pk=key)


class DBOSWorkflows(Contender):
    name = "DBOS"

    def reset(self):
        """It keeps its finished workflows, which are few."""

    def start(self, keys):
        for key in keys:
            _client().enqueue({"queue_name": "orders", "workflow_name": "order"}, key)

    def workers(self):
        return [function(f"{__name__}.serve", _url(), f"worker {n}") for n in range(2)]


def _url():
    return "postgresql://{USER}@{HOST}:{PORT}/{NAME}".format(**connection.settings_dict)


@cache
def _client():
    from dbos import DBOSClient

    return DBOSClient(system_database_url=_url())


def serve(url, name):
    from dbos import DBOS, SetWorkflowTimeout

    DBOS(config={"name": "orders", "system_database_url": url, "executor_id": name})
    step = DBOS.step(name="work")(work)

    @DBOS.workflow(name="shipment")
    def shipment(key):
        step(key)

    @DBOS.workflow(name="order")
    def order(key):
        step(key)
        with SetWorkflowTimeout(AN_HOUR):
            shipment(key)
        step(key)

    DBOS.launch()
    DBOS.register_queue("orders", worker_concurrency=10, polling_interval_sec=0.05)
    threading.Event().wait()
