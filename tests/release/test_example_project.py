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


@pytest.mark.parametrize("app", ["billing", "fulfilment", "support"])
def test_an_app_passes_its_tests(db, app):
    options = {}
    if connection.vendor == "postgresql":
        options["url"] = (
            "postgresql://{USER}@{HOST}:{PORT}/".format(**connection.settings_dict) + app
        )
    assert re.search(r"Ran [1-9]", manage("test", f"example_project.{app}", **options))


@pytest.mark.once
def test_the_migrations_match_the_models():
    assert "No changes" in manage("makemigrations", "--check", "--dry-run")
