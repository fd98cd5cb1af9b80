"""With asyncpg and uvloop, its quickest pair."""

import asyncio
from datetime import timedelta

import asyncpg
import uvloop
from asgiref.sync import sync_to_async
from django.db import connection
from pgqueuer import AsyncpgDriver, PgQueuer, Queries

from benchmarks.databases import url
from benchmarks.work import service
from benchmarks.work.models import work, work_on_all

from . import AN_HOUR, Contender


async def connect():
    return AsyncpgDriver(await asyncpg.connect(url()))


class PGQueuer(Contender):
    name = "PGQueuer"
    tables = ["pgqueuer", "pgqueuer_log"]

    def __init__(self, **attributes):
        super().__init__(**attributes)
        self._run = uvloop.new_event_loop().run_until_complete
        self._queries = Queries(self._run(connect()))
        if "pgqueuer" not in connection.introspection.table_names():
            self._run(self._queries.install())

    def schedule(self, keys, delay=AN_HOUR, kind="update"):
        async def enqueue():
            after = timedelta(seconds=delay)
            return [
                await self._queries.enqueue("work", f"{key} {kind}".encode(), execute_after=after)
                for key in keys
            ]

        return self._run(enqueue())

    def cancel(self, handles):
        async def cancel():
            for ids in handles:
                await self._queries.mark_job_as_cancelled(ids)

        self._run(cancel())

    def fill(self, keys, kind="update"):
        payloads = [f"{key} {kind}".encode() for key in keys]
        self._run(self._queries.enqueue(["work"] * len(keys), payloads, [0] * len(keys)))

    def workers(self):
        return self.serving(serve)


class PGQueuerInSets(PGQueuer):
    """It has no batch handler. So each job waits for one UPDATE that it shares with others."""

    name = "PGQueuer, jobs sharing an UPDATE"
    backlog = 40_000

    def workers(self):
        return self.serving(serve_in_sets)


def serve_in_sets(number):
    async def main():
        queuer, waiting = PgQueuer(await connect()), asyncio.Queue()

        async def update():
            while True:
                jobs = [await waiting.get()]
                jobs += [waiting.get_nowait() for _ in range(waiting.qsize())]
                await sync_to_async(work_on_all)([key for key, _ in jobs])
                for _, done in jobs:
                    done.set_result(None)

        @queuer.entrypoint("work")
        async def handle(job):
            waiting.put_nowait((int(job.payload.split()[0]), done := asyncio.Future()))
            await done

        await asyncio.gather(update(), queuer.run(batch_size=100, max_concurrent_tasks=500))

    uvloop.run(main())


def serve(number):
    async def main():
        queuer = PgQueuer(await connect())

        @queuer.entrypoint("work")
        async def handle(job):
            key, kind = job.payload.decode().split()
            await sync_to_async(work)(int(key), kind)

        await queuer.run(batch_size=100, max_concurrent_tasks=500)

    uvloop.run(main())


class AwaitingPGQueuer(PGQueuer):
    backlog = 15_000

    def workers(self):
        return self.serving(serve_awaiting)


def serve_awaiting(number):
    async def main():
        queuer = PgQueuer(await connect())

        @queuer.entrypoint("work")
        async def handle(job):
            await service.await_it()

        await queuer.run(batch_size=service.AT_ONCE // 4, max_concurrent_tasks=service.AT_ONCE)

    uvloop.run(main())
