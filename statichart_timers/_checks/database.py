"""Can the timers' database keep the promises?"""

from collections.abc import Iterator, Sequence
from typing import Any

from django.apps import apps
from django.core.checks import CheckMessage, Error
from django.db import connections, router
from django.db.models import ManyToOneRel

from .._store import STORES, store_for
from .cluster import clusters

_READ_COMMITTED = 2  # psycopg.IsolationLevel.READ_COMMITTED

# A routine that is SECURITY DEFINER uses the sequence with its owner's rights.
_MISSING_GRANTS = """
    WITH routines AS (
        SELECT * FROM pg_proc
        WHERE starts_with(proname, 'statichart_timers_') AND pg_function_is_visible(oid))
    SELECT 'GRANT EXECUTE ON FUNCTION ' || string_agg(oid::regproc::text, ', ' ORDER BY proname)
        || ' TO ' || quote_ident(current_user) || ';'
    FROM routines WHERE NOT has_function_privilege(oid, 'EXECUTE') HAVING count(*) > 0
    UNION
    SELECT 'GRANT USAGE ON SEQUENCE ' || ids::text || ' TO ' || proowner::regrole::text || ';'
    FROM routines, to_regclass('statichart_timers_timerjob_id_seq') AS ids
    WHERE prosecdef AND NOT has_sequence_privilege(proowner, ids, 'USAGE, UPDATE')
    UNION
    SELECT 'GRANT SELECT, INSERT, UPDATE, DELETE ON ' || oid::regclass::text
        || ' TO ' || quote_ident(current_user) || ';'
    FROM pg_class, unnest(ARRAY['SELECT', 'INSERT', 'UPDATE', 'DELETE']) AS action
    WHERE relkind = 'r' AND starts_with(relname, 'statichart_timers_') AND pg_table_is_visible(oid)
        AND NOT has_table_privilege(oid, action)
    ORDER BY 1
"""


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


def check_grants(databases: Sequence[str] | None = None, **_: object) -> list[CheckMessage]:
    """A role that can use every other model may still lack what our routines need."""
    return [
        Error(
            f"A role lacks rights on {alias!r} that timers need, so arming and firing would fail.",
            hint=f"As their owner, run: {' '.join(grant for (grant,) in grants)}",
            id="statichart_timers.E007",
        )
        for alias in _timer_databases()
        if alias in (databases or ()) and connections[alias].vendor == "postgresql"
        if (grants := store_for(alias).query(_MISSING_GRANTS))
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
