"""DBOS, with its system tables in the same database."""

import threading
from functools import cache

from dbos import DBOS, DBOSClient, run_dbos_database_migrations

from benchmarks.databases import url
from benchmarks.work.models import STEPS, work
from tests.support.sql import sql

from . import Contender

POLL = 0.05  # seconds; its default is 1


@cache
def _client():
    run_dbos_database_migrations(url())
    return DBOSClient(system_database_url=url())


class DBOSWorkflows(Contender):
    name = "DBOS"
    workflow = "order"

    def reset(self):
        _client()
        sql("TRUNCATE dbos.workflow_status CASCADE")

    def enqueue(self, keys):
        for key in keys:
            _client().enqueue({"queue_name": "orders", "workflow_name": self.workflow}, key)

    def workers(self):
        return self.serving(serve)


def serve(number):
    DBOS(config={"name": "orders", "system_database_url": url(), "executor_id": f"w{number}"})
    step = DBOS.step(name="work")(work)

    @DBOS.workflow(name="order")
    def order(key):
        for _ in range(STEPS):
            step(key)

    DBOS.launch()
    DBOS.register_queue("orders", worker_concurrency=10, polling_interval_sec=POLL)
    threading.Event().wait()
