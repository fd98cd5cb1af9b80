from procrastinate.contrib.django import app

from benchmarks.work import models
from tests.support.processes import Command

from . import AN_HOUR, Contender

work = app.task(name="work")(models.work)


class Procrastinate(Contender):
    name = "Procrastinate"
    tables = ["procrastinate_jobs"]
    backlog = 5000

    def schedule(self, keys, delay=AN_HOUR, kind="update"):
        return [
            work.configure(schedule_in={"seconds": delay}).defer(key=key, kind=kind) for key in keys
        ]

    def cancel(self, handles):
        for job_id in handles:
            app.job_manager.cancel_job_by_id(job_id)

    def fill(self, keys, kind):
        work.batch_defer(*({"key": key, "kind": kind} for key in keys))

    def workers(self):
        """Its docs advise one job at a time for synchronous tasks."""
        return [Command("procrastinate", "worker") for _ in range(2)]
