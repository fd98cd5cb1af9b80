"""Temporal's development server, which stores in a SQLite file, and its Python SDK."""

import asyncio
import os
import socket
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from unittest.mock import patch

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from benchmarks.work.models import STEPS, work
from tests.support.servers import Server

from . import Contender

AT_ONCE = 10
TIMEOUT = timedelta(seconds=5)  # a task that the server loses waits for as long


class TemporalServer(Server):
    program = "temporal"

    def arguments(self):
        with (
            socket.create_server(("127.0.0.1", 0)) as http,
            socket.create_server(("127.0.0.1", 0)) as metrics,
        ):
            return [
                *("server", "start-dev", "--headless", "--ip=127.0.0.1", f"--port={self.port}"),
                f"--http-port={http.getsockname()[1]}",
                f"--metrics-port={metrics.getsockname()[1]}",
                *("--db-filename=temporal.db", "--sqlite-pragma=journal_mode=WAL"),
                "--dynamic-config-value=frontend.enableServerVersionCheck=false",
                *("--disable-config-env", "--disable-config-file"),
            ]

    def start(self):
        """In a home of its own, so that it reads none of your settings."""
        home = dict.fromkeys(["HOME", "XDG_CONFIG_HOME"], str(self.folder))
        with patch.dict(os.environ, home, TEMPORAL_VERSION_CHECK_DISABLED="1"):
            super().start()

    def answers(self):
        """It also listens for a moment before that, to see that its port is free."""
        return "Temporal Server:" in self.log

    def stop(self):
        self.process.kill()
        self.process.wait()


@activity.defn
def step(key: int) -> None:
    work(key)


@workflow.defn
class Order:
    @workflow.run
    async def run(self, key: int) -> None:
        for _ in range(STEPS):
            await workflow.execute_activity(step, key, start_to_close_timeout=TIMEOUT)


class TemporalWorkflows(Contender):
    name = "Temporal"
    backlog = 600
    server = None

    def reset(self):
        """A queue of its own keeps each measurement from the workflows of the last."""
        self._queue, self._address = uuid.uuid4().hex, f"127.0.0.1:{self.server.port}"
        self._run = asyncio.new_event_loop().run_until_complete
        self._client = self._run(Client.connect(self._address))

    def enqueue(self, keys):
        for key in keys:
            options = {"id": f"{self._queue} {key}", "task_queue": self._queue}
            self._run(self._client.start_workflow(Order.run, key, **options))

    def workers(self):
        return self.serving(serve, self._address, self._queue)


def serve(number, address, queue):
    async def main():
        await Worker(
            await Client.connect(address),
            task_queue=queue,
            workflows=[Order],
            activities=[step],
            activity_executor=ThreadPoolExecutor(AT_ONCE),
            max_concurrent_activities=AT_ONCE,
            workflow_runner=UnsandboxedWorkflowRunner(),  # the quicker of its two
        ).run()

    asyncio.run(main())
