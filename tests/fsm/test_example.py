import os
import subprocess
import sys

import pytest
from django.db import connection

from tests.support.processes import ROOT


@pytest.mark.slow
def test_the_subscription_of_the_example_project_passes_its_tests(db):
    url = "sqlite://:memory:"
    if connection.vendor == "postgresql":
        url = "postgresql://{USER}@{HOST}:{PORT}/billing".format(**connection.settings_dict)
    done = subprocess.run(
        [sys.executable, "manage.py", "test", "example_project.billing"],
        cwd=ROOT,
        env=os.environ
        | {"DATABASE_URL": url, "DJANGO_SETTINGS_MODULE": "example_project.settings"},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 0, done.stderr
    assert "Ran 6 tests" in done.stderr
