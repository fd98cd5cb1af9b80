"""The last release, from the git history. It is measured by its own benchmarks."""

import json
import os
import subprocess
from functools import cache
from pathlib import Path

from benchmarks.charts import RELEASE, ROOT
from tests.support.processes import Command
from tests.support.sql import sql

from . import Contender, python


def is_in_history():
    command = ["git", "cat-file", "-e", RELEASE]
    return subprocess.run(command, cwd=ROOT, capture_output=True).returncode == 0


@cache
def _unpacked():
    (folder := Path(os.environ["BENCH_FOLDER"], "release")).mkdir()
    archive = subprocess.check_output(["git", "archive", RELEASE], cwd=ROOT)
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    sql("CREATE DATABASE released")
    plain = {"BACKEND": "benchmarks.contenders.ours.PlainDelivery"}
    options = {"cwd": folder, "database": {"NAME": "released"}}
    options["STATICHART_TIMERS"] = {"DELIVERIES": {"plain": plain}}
    with Command("migrate", "--run-syncdb", **options) as command:
        assert command.wait() == 0, command.log
    return options


class Release(Contender):
    name = "1.1.0"

    def measure(self, expression):
        code = (
            "import json; from benchmarks.measures import *\n"
            f"from benchmarks.contenders.ours import Ours; print(json.dumps({expression}))"
        )
        with python(code, **_unpacked()) as command:
            assert command.wait(120) == 0, command.log
            return json.loads(command.log.splitlines()[-1])
