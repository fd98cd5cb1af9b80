from procrastinate.contrib.django import app

from benchmarks.work import models, service
from tests.support.processes import Command

from . import AN_HOUR, Contender

work = app.task(name="work")(models.work)
awaits = app.task(name="awaits")(service.await_it)


class Procrastinate(Contender):
    name = "Procrastinate"
    tables = ["procrastinate_jobs"]
    backlog = 2000

    def schedule(self, keys, delay=AN_HOUR, kind="update"):
        return [
            work.configure(schedule_in={"seconds": delay}).defer(key=key, kind=kind) for key in keys
        ]

    def cancel(self, handles):
        for job_id in handles:
            app.job_manager.cancel_job_by_id(job_id)

    def enqueue(self, keys):
        for key in keys:
            work.defer(key=key)

    def fill(self, keys):
        work.batch_defer(*({"key": key} for key in keys))

    def workers(self):
        """Its docs advise one job at a time for synchronous tasks."""
        return [Command("procrastinate", "worker") for _ in range(2)]


class AwaitingProcrastinate(Procrastinate):
    backlog = 6000

    def fill(self, keys):
        awaits.batch_defer(*({} for _ in keys))

    def workers(self):
        concurrency = f"--concurrency={service.AT_ONCE}"
        return [Command("procrastinate", "worker", concurrency) for _ in range(2)]
