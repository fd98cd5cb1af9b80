from uuid import uuid4

import pytest
from django.db import connection

from tests.support.sql import sql

from .deployment import COMMITS, Site, is_in_the_history, unpack


@pytest.fixture(scope="session")
def sources(tmp_path_factory):
    """The folder that each release is unpacked in."""
    folders = {}
    for release, commit in COMMITS.items():
        if not is_in_the_history(commit):
            pytest.skip(f"The git history lacks commit {commit}: run `git fetch --unshallow`")
        folders[release] = tmp_path_factory.mktemp("release")
        unpack(commit, folders[release])
    return folders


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
def site(sources, empty_database, running, tmp_path):
    return Site(tmp_path, sources, empty_database, running)
