"""Celery's defaults: a prefork pool, early acknowledgement and no result backend."""

from celery import Celery

from benchmarks.work import models

from . import Contender, python

app = Celery()
app.conf.update(CELERY_DB_REUSE_MAX=10**9)  # or it opens a connection for each task
work = app.task(name="work")(models.work)


def serve(broker):
    app.conf.update(BROKER_URL=broker)
    app.worker_main(["worker", "--concurrency=2", "--without-mingle", "--without-gossip"])


class CeleryOnRedis(Contender):
    name = "Celery on Redis"
    backlog = 3000

    def __init__(self, server):
        super().__init__()
        self._broker = f"redis://127.0.0.1:{server.port}/0"
        app.conf.update(BROKER_URL=self._broker)
        assert app.conf.broker_url == self._broker, "Unset CELERY_BROKER_URL."

    def reset(self):
        with app.connection_for_write() as broker:
            broker.default_channel.client.flushall()  # also what a killed worker had fetched

    def enqueue(self, keys):
        for key in keys:
            work.delay(key)

    fill = enqueue

    def workers(self):
        return [python(f"from {__name__} import serve; serve({self._broker!r})")]
