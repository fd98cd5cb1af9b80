"""Management commands as real processes, on the database that this process uses."""

import json
import os
import re
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil
from django.conf import settings
from django.db import connections

from .servers import is_alive
from .waiting import wait_until

ROOT = Path(__file__).parents[2]
_CONNECTION_KEYS = ("ENGINE", "NAME", "USER", "HOST", "PORT", "OPTIONS", "CONN_MAX_AGE")


def output_of(command, folder, env):
    """Run a program to its end, and return all that it printed. It has to succeed."""
    done = subprocess.run(
        command,
        cwd=folder,
        env=env,
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        timeout=300,
    )
    assert done.returncode == 0, done.stdout
    return done.stdout


class Command:
    """`database` changes each entry of DATABASES. Other keywords replace whole settings."""

    def __init__(
        self, *arguments, database=None, env=None, python=sys.executable, cwd=ROOT, **overrides
    ):
        databases = {
            alias: {key: each[key] for key in _CONNECTION_KEYS} | (database or {})
            for alias, each in connections.settings.items()
        }
        overrides = {
            "DATABASES": databases,
            "STATICHART_TIMERS": settings.STATICHART_TIMERS,
            **overrides,
        }
        self._log = tempfile.NamedTemporaryFile()  # noqa: SIM115
        self.process = subprocess.Popen(
            [python, "-m", "django", *arguments],
            cwd=cwd,
            env={
                **os.environ,
                "TEST_SETTINGS": json.dumps(overrides),
                "PYTHONUNBUFFERED": "1",
                **(env or {}),
            },
            stdout=self._log,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self.kill()
        self._log.close()

    @property
    def log(self):
        return Path(self._log.name).read_text(errors="replace")

    @property
    def processes(self):
        main = psutil.Process(self.process.pid)
        return [main, *main.children(recursive=True)]

    def wait(self, timeout=60):
        return self.process.wait(timeout)

    def stop(self, timeout=60):
        """SIGTERM to the main process alone, as a process manager should send it."""
        self.process.terminate()
        return self.wait(timeout)

    def kill(self):
        """`kill -9` of the process and all that it started."""
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()


class Cluster(Command):
    """A stock `qcluster`. `q` changes Q_CLUSTER, where `None` takes a key out."""

    def __init__(self, q=None, **overrides):
        merged = {**settings.Q_CLUSTER, **(q or {})}
        q_cluster = {key: value for key, value in merged.items() if value is not None}
        super().__init__("qcluster", Q_CLUSTER=q_cluster, **overrides)

    def came_up(self):
        """Wait until it has either begun to work or exited."""
        wait_until(lambda: self._has_begun() or self.process.poll() is not None)
        return self._has_begun()

    def _has_begun(self):
        return "pushing tasks at" in (log := self.log) and log.count("firing timers at") > 1

    def ready(self):
        assert self.came_up(), self.log
        assert self.process.poll() is None, self.log
        return self

    @property
    def pusher(self):
        return psutil.Process(int(re.findall(r"pushing tasks at (\d+)", self.log)[-1]))

    @property
    def monitor(self):
        pids = wait_until(lambda: re.findall(r"monitoring at (\d+)", self.log))
        return psutil.Process(int(pids[-1]))

    @property
    def workers(self):
        """django-q2's own."""
        return self._announced("ready for work at")

    @property
    def timer_processes(self):
        return self._announced("firing timers at")

    def _announced(self, words):
        pids = {int(pid) for pid in re.findall(rf"{words} (\d+)", self.log)}
        return [each for each in self.processes if each.pid in pids and is_alive(each)]
