"""A real `manage.py qcluster`, for the length of a `with` block."""

import subprocess
import sys
from contextlib import contextmanager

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
