"""Absurd's own SDK, on the schema that django-absurd ships."""

from functools import cache

from absurd_sdk import Absurd

from benchmarks.databases import url
from benchmarks.work.models import STEPS, work
from tests.support.processes import ROOT
from tests.support.sql import sql

from . import Contender

FOLDER = "build/absurd"  # where `make bench` unpacks django-absurd
POLL = 0.05  # seconds between the looks of each of two processes; its default is 0.25


def schema_files():
    return sorted((ROOT / FOLDER).glob("django_absurd/migrations/*.sql"))


@cache
def _client():
    for path in schema_files():
        sql(path.read_text())
    return Absurd(url(), queue_name="orders")


class AbsurdWorkflows(Contender):
    name = "Absurd"

    def reset(self):
        _client().drop_queue()
        _client().create_queue()

    def enqueue(self, keys):
        for key in keys:
            _client().spawn("order", key, queue="orders")

    def workers(self):
        return self.serving(serve, POLL * self.processes / 2)


def serve(number, poll):
    app = Absurd(url(), queue_name="orders")

    @app.register_task(name="order")
    def order(key, context):
        for count in range(STEPS):
            context.step(f"step {count}", lambda: work(key))

    app.start_worker(batch_size=10, poll_interval=poll)
