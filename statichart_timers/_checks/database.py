"""Can the timers' database keep the promises?"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from django.apps import apps
from django.core.checks import CheckMessage, Error, Warning
from django.db import connections, router
from django.db.models import ManyToOneRel

from .._conf import DELIVERY_DEFAULTS, BadSetting, config
from .._store import STORES, store_for
from .cluster import clusters

_READ_COMMITTED = 2  # psycopg.IsolationLevel.READ_COMMITTED


def check_databases(**_: object) -> list[CheckMessage]:
    messages: list[CheckMessage] = []
    for alias in _timer_databases():
        connection = connections[alias]
        options = connection.settings_dict["OPTIONS"]
        if connection.vendor not in STORES:
            messages.append(
                Error(
                    f"Timers need PostgreSQL or SQLite; {alias!r} is {connection.display_name}.",
                    hint="Use 'ENGINE': 'django.db.backends.postgresql', or route the app "
                    "'statichart_timers' to a database that does.",
                    id="statichart_timers.E004",
                )
            )
        elif connection.vendor == "postgresql":
            messages += _postgresql(alias, options)
        elif not connection.is_in_memory_db():  # type: ignore[attr-defined]
            messages += _sqlite(alias, options)
    return messages


def check_server_isolation(
    databases: Sequence[str] | None = None, **_: object
) -> list[CheckMessage]:
    """The server's own default, which only `migrate` and `check --database` may ask for."""
    return [
        _isolation_error(alias)
        for alias in _timer_databases()
        if alias in (databases or ())
        and connections[alias].vendor == "postgresql"
        and store_for(alias).query("SHOW default_transaction_isolation") != [("read committed",)]
    ]


def check_relations(**_: object) -> list[CheckMessage]:
    """Pruning deletes in SQL, and a foreign key's constraint would refuse whole batches."""
    timer = apps.get_model("statichart_timers", "TimerJob")
    return [
        Error(
            "A foreign key to TimerJob would stop finished timers from being pruned.",
            hint="Find the timer by its scope and send id, or add "
            "db_constraint=False, on_delete=models.DO_NOTHING.",
            obj=relation.field,
            id="statichart_timers.E006",
        )
        for relation in timer._meta.get_fields(include_hidden=True)
        if isinstance(relation, ManyToOneRel) and relation.field.db_constraint  # type: ignore[attr-defined]
    ]


def _timer_databases() -> list[str]:
    named = {cluster.get("timer_database") for cluster in clusters().values()}
    usual = router.db_for_write(apps.get_model("statichart_timers", "TimerJob"))
    return [alias for alias in connections if alias == usual or alias in named]


def _isolation_error(alias: str) -> Error:
    return Error(
        f"Timers need READ COMMITTED, and {alias!r} runs at another isolation level.",
        hint="Remove 'isolation_level' from its OPTIONS. If the server sets the level, add "
        "'options': r'-c default_transaction_isolation=read\\ committed' there.",
        id="statichart_timers.E005",
    )


def _postgresql(alias: str, options: dict[str, Any]) -> Iterator[CheckMessage]:
    from django.db.backends.postgresql.psycopg_any import is_psycopg3

    if options.get("isolation_level", _READ_COMMITTED) != _READ_COMMITTED:
        yield _isolation_error(alias)
    if not is_psycopg3:
        yield Error(
            f"Timers need psycopg 3, and {alias!r} uses psycopg2.",
            hint="Install statichart-timers[postgres].",
            id="statichart_timers.E004",
        )


def _sqlite(alias: str, options: dict[str, Any]) -> Iterator[CheckMessage]:
    # A writer must be able to outwait the longest delivery.
    longest = DELIVERY_DEFAULTS["TIMEOUT"]
    with suppress(BadSetting):
        longest = max(each.timeout or longest for each in config().deliveries.values())
    hint = (
        f"Set DATABASES[{alias!r}]['OPTIONS'] = {{'init_command': 'PRAGMA journal_mode=WAL', "
        f"'transaction_mode': 'IMMEDIATE', 'timeout': {longest + 5:g}}}"
    )
    init_command = "".join(options.get("init_command", "").lower().split()).replace("'", "")
    mode = str(options.get("transaction_mode")).upper()
    for number, fine, lack in (
        (6, "journal_mode=wal" in init_command.replace('"', ""), "WAL mode"),
        (7, mode in ("IMMEDIATE", "EXCLUSIVE"), "IMMEDIATE transactions"),
        (8, options.get("timeout", 5) >= longest, f"a busy timeout of at least {longest:g} s"),
    ):
        if not fine:
            yield Warning(
                f"SQLite needs {lack} on {alias!r}, or writers will meet 'database is locked'.",
                hint=hint,
                id=f"statichart_timers.W00{number}",
            )
