import os
import subprocess
import sys

import pytest
from django.db import connection

from tests.support.processes import ROOT
from tests.support.sql import sql


@pytest.fixture
def database_url(transactional_db, tmp_path):
    if connection.vendor == "sqlite":
        return f"sqlite:///{tmp_path}/demo.sqlite3"
    sql("CREATE DATABASE demo")
    return "postgres://{USER}@{HOST}:{PORT}/demo".format_map(connection.settings_dict)


@pytest.mark.slow
def test_the_demo_passes_its_own_checks_and_can_be_run_again(database_url):
    env = os.environ | {
        "DATABASE_URL": database_url,
        "DJANGO_SETTINGS_MODULE": "example_project.settings",
    }
    for _ in range(2 if connection.vendor == "sqlite" else 1):
        demo = [sys.executable, "manage.py", "demo"]
        done = subprocess.run(demo, cwd=ROOT, env=env, capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, done.stdout + done.stderr
        for outcome in (
            "delivered",
            "cancelled",
            "discarded",
            "conflict",
            "charging > undoing > cancelled",
            "[3800, -3800]",
        ):
            assert outcome in done.stdout
