"""Asking each cluster for work that only it can do. The others would hide one that has stopped."""

import time
import uuid
from contextlib import suppress

from django.db import Error, connection

from tests.support.timers import fresh, scripted

PATIENCE = 40  # seconds. PgBouncer can prolong an outage by 15, and a worker is frozen for up to 9.


def stalled(names, patience=PATIENCE):
    """Those of the named clusters that do not fire a timer."""
    connection.close()
    probes = {name: scripted(uuid.uuid4().hex, delivery=name) for name in names}
    deadline = time.monotonic() + patience
    while probes and time.monotonic() < deadline:
        time.sleep(0.1)
        probes = {name: job for name, job in probes.items() if not _is_delivered(job)}
    return list(probes)


def _is_delivered(job):
    with suppress(Error):
        return fresh(job).state == "delivered"
    connection.close()
    return False
