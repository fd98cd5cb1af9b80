"""The example project's own tests, under its own settings."""

import os
import re
import subprocess
import sys

import pytest
from django.db import connection

from tests.support.processes import ROOT

pytestmark = pytest.mark.slow


def manage(*arguments, url="sqlite://:memory:"):
    done = subprocess.run(
        [sys.executable, "manage.py", *arguments],
        cwd=ROOT,
        env=os.environ
        | {"DATABASE_URL": url, "DJANGO_SETTINGS_MODULE": "example_project.settings"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stdout
    return done.stdout


def test_each_app_passes_its_tests(db):
    options = {}
    if connection.vendor == "postgresql":
        options["url"] = "postgresql://{USER}@{HOST}:{PORT}/example".format_map(
            connection.settings_dict
        )
    output = manage("test", "example_project", "--verbosity=2", **options)
    apps = set(re.findall(r"\(example_project\.(\w+)\.tests\.", output))
    assert apps >= {"billing", "fulfilment", "shop", "support"}


@pytest.mark.once
def test_the_migrations_match_the_models():
    assert "No changes" in manage("makemigrations", "--check", "--dry-run")
