from uuid import uuid4

import pytest
from django.db import connection

from tests.support.sql import sql

from .site import RELEASE, Site, install_release, release_is_in_the_history


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    if not release_is_in_the_history():
        pytest.skip(f"The git history lacks commit {RELEASE}: run `git fetch --unshallow`")
    install_release(folder := tmp_path_factory.mktemp("release"))
    return folder


@pytest.fixture
def empty_database(transactional_db, tmp_path):
    database = connection.copy()
    if connection.vendor == "sqlite":
        database.settings_dict["NAME"] = str(tmp_path / "site.sqlite3")
    else:
        database.settings_dict["NAME"] = name = f"site_{uuid4().hex}"
        sql(f"CREATE DATABASE {name}")
    yield database
    database.close()


@pytest.fixture
def site(release, empty_database, running, tmp_path):
    """A site that the release has set up."""
    site = Site(tmp_path, release, empty_database, running)
    installed_at = site.old.run("import statichart_timers; print(statichart_timers.__file__)")
    assert installed_at.startswith(str(release / "venv"))
    site.old.manage("makemigrations", "release", "host")
    site.old.manage("migrate")
    return site
