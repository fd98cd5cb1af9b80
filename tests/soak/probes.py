"""Asking each cluster for work that only it can do. The others would hide one that has stopped."""

import tempfile
import time
import uuid
from contextlib import suppress
from pathlib import Path

from django.db import Error, connection
from django_q.tasks import async_task

from tests.support.timers import fresh, scripted

PATIENCE = 40  # seconds. PgBouncer can prolong an outage by 15, and a worker is frozen for up to 9.


def stalled(names, patience=PATIENCE):
    """Those of the named clusters that do not both fire a timer and run a task."""
    connection.close()
    with tempfile.TemporaryDirectory() as folder:
        probes = {name: _Probe(name, Path(folder, name)) for name in names}
        deadline = time.monotonic() + patience
        while probes and time.monotonic() < deadline:
            time.sleep(0.1)
            probes = {name: probe for name, probe in probes.items() if not probe.is_answered()}
    return list(probes)


class _Probe:
    def __init__(self, name, path):
        self._path = path
        self._job = scripted(uuid.uuid4().hex, delivery=name)
        # The task needs no database, so a connection that has been cut does not fail it.
        async_task("os.mkdir", str(path), cluster=name, save=False, ack_failure=True)

    def is_answered(self):
        with suppress(Error):
            return self._path.exists() and fresh(self._job).state == "delivered"
        connection.close()
        return False
