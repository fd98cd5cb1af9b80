"""graphile-worker, on Node. Its handler sends one UPDATE, with no ORM and no transaction."""

import os
import subprocess
from functools import cache
from pathlib import Path

from django.db import connection

from tests.support.sql import sql

from . import Contender, function

VERSION = "0.17.3"


def _folder():
    return Path(os.environ["BENCH_FOLDER"])


def _url():
    return "postgres://{USER}@{HOST}:{PORT}/{NAME}".format(**connection.settings_dict)


@cache
def _install():
    npm = ["npm", "install", "--silent", "--no-save", "--prefix", _folder()]
    subprocess.run([*npm, f"graphile-worker@{VERSION}"], check=True)
    program = _folder() / "node_modules/.bin/graphile-worker"
    subprocess.run([program, "--schema-only", "-c", _url()], check=True, capture_output=True)


class Graphile(Contender):
    backlog = 40_000

    def __init__(self, mode):
        self.name, self._mode = f"graphile-worker, {mode}", mode

    def reset(self):
        _install()
        sql("TRUNCATE graphile_worker._private_jobs")

    def fill(self, keys, kind):
        sql(
            """
            SELECT count(*) FROM graphile_worker.add_jobs(ARRAY(
                SELECT ('work', json_build_object('key', key, 'kind', %s::text),
                    NULL, NULL, NULL, NULL, NULL, NULL)::graphile_worker.job_spec
                FROM unnest(%s::int[]) AS key))
            """,
            *(kind, keys),
        )
        sql("ANALYZE graphile_worker._private_jobs")

    def workers(self):
        return [function(f"{__name__}.serve", _url(), self._mode) for _ in range(2)]


def serve(url, mode):
    os.environ.update(NODE_PATH=str(_folder() / "node_modules"), NO_LOG_SUCCESS="1")
    os.execvp("node", ["node", Path(__file__).with_suffix(".cjs"), url, mode])
