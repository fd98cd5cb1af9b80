"""DBOS, with its system tables in the same database."""

import threading
from functools import cache

from dbos import DBOS, DBOSClient, run_dbos_database_migrations

from benchmarks.databases import url
from benchmarks.work.models import STEPS, work
from tests.support.sql import sql

from . import Contender

POLL = 0.05  # seconds between the looks of each of two processes; its default is 1


@cache
def _client():
    run_dbos_database_migrations(url())
    return DBOSClient(system_database_url=url())


class DBOSWorkflows(Contender):
    name = "DBOS"
    size = 600  # of a fan-out

    def reset(self):
        _client()
        sql("TRUNCATE dbos.workflow_status CASCADE")

    def enqueue(self, keys):
        for key in keys:
            _client().enqueue({"queue_name": "orders", "workflow_name": "order"}, key)

    def fan_out(self, size, updates):
        _client().enqueue({"queue_name": "orders", "workflow_name": "fan"}, size)

    def workers(self):
        return self.serving(serve, POLL * self.processes / 2)


def serve(number, poll):
    DBOS(config={"name": "orders", "system_database_url": url(), "executor_id": f"w{number}"})
    step = DBOS.step(name="work")(work)

    @DBOS.workflow(name="order")
    def order(key):
        for _ in range(STEPS):
            step(key)

    @DBOS.workflow(name="item")
    def item(key):
        step(key)
        return key

    @DBOS.workflow(name="fan")
    def fan(size):
        handles = [DBOS.enqueue_workflow("orders", item, key) for key in range(1, size + 1)]
        results = [handle.get_result(polling_interval_sec=POLL) for handle in handles]
        step(0)
        return results

    DBOS.launch()
    DBOS.register_queue("orders", worker_concurrency=10, polling_interval_sec=poll)
    threading.Event().wait()
