import sys

import pytest

from .migrating import Apps


@pytest.fixture
def project(transactional_db, settings, tmp_path, monkeypatch):
    """The apps `store` and `depot`, whose migrations the test writes. Mark it `MIGRATES`."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    apps = Apps(tmp_path)
    settings.INSTALLED_APPS = ["statichart_timers", *Apps.LABELS]
    yield apps
    apps.remove()
