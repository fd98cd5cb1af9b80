from django.db import connections


def sql(statement, *params):
    with connections["default"].cursor() as cursor:
        cursor.execute(statement, params or None)
        return cursor.fetchall() if cursor.description else None


def transactions_so_far():
    """In this PostgreSQL database. A quiet connection reports its own up to 10 s late."""
    [(count,)] = sql(
        "SELECT xact_commit + xact_rollback FROM pg_stat_database "
        "WHERE datname = current_database()"
    )
    return count
