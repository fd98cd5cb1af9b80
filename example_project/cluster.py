"""A real `manage.py qcluster`, for the length of a `with` block."""

import os
import re
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from django.conf import settings


@contextmanager
def running_cluster(log=None):
    manage = settings.BASE_DIR.parent / "manage.py"
    # In a session of its own, so that Ctrl-C reaches only us, and the cluster stops in good order.
    cluster = subprocess.Popen(
        [sys.executable, manage, "qcluster"], stdout=log, stderr=log, start_new_session=True
    )
    try:
        yield cluster
    finally:
        cluster.terminate()
        cluster.wait()


def kill_workers(log):
    """`kill -9` each timer process that the cluster has announced in its log. Return their pids."""
    pids = [int(pid) for pid in re.findall(r"firing timers at (\d+)", Path(log.name).read_text())]
    for pid in pids:
        os.kill(pid, signal.SIGKILL)
    return pids
