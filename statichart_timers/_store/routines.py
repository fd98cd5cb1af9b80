"""Installing PostgreSQL's routines from the SQL file that each migration has."""

import re
from importlib.resources import files

from django.db.backends.base.base import BaseDatabaseWrapper

_FOLDER = files(__package__) / "sql" / "migrations"


def migration_names() -> list[str]:
    """The migrations that have a SQL file, oldest first."""
    return sorted(file.name.removesuffix(".sql") for file in _FOLDER.iterdir())


def install_sql(migration: str) -> str:
    return (_FOLDER / f"{migration}.sql").read_text("utf-8")


def uninstall_sql(migration: str) -> str:
    """A file only adds routines, so dropping them undoes it."""
    names = re.findall(r"CREATE OR REPLACE FUNCTION (\w+)", install_sql(migration))
    return f"DROP FUNCTION IF EXISTS {', '.join(names)};"


def run(connection: BaseDatabaseWrapper, sql: str) -> None:
    """No other database has routines, so there this does nothing."""
    if connection.vendor == "postgresql":
        with connection.cursor() as cursor:
            cursor.execute(sql)


def install_all(connection: BaseDatabaseWrapper) -> None:
    """For a database that is built from the models, without migrations."""
    for migration in migration_names():
        run(connection, install_sql(migration))
