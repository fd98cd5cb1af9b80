"""Django runs `flush` after each transactional test. This one takes a fraction of the time."""

from django.contrib.auth.models import Permission
from django.contrib.contenttypes.models import ContentType
from django.core.management.color import no_style
from django.core.management.commands import flush
from django.db import connections

# Django's own empties these too, and then spends most of its time on filling them again.
KEPT = {ContentType._meta.db_table, Permission._meta.db_table}


class Command(flush.Command):
    def handle(self, *, database, reset_sequences=True, **options):
        connection = connections[database]
        tables = connection.introspection.django_table_names(
            only_existing=True, include_views=False
        )
        tables = sorted({*tables} - KEPT)
        if connection.vendor == "postgresql" and not reset_sequences:
            tables = written_to(connection, tables)  # each TRUNCATE makes new files
        statements = connection.ops.sql_flush(
            no_style(), tables, reset_sequences=reset_sequences, allow_cascade=True
        )
        connection.ops.execute_sql_flush(statements)


def written_to(connection, tables):
    with connection.cursor() as cursor:
        cursor.execute(
            "SELECT name FROM unnest(%s::text[]) AS name "
            "WHERE pg_relation_size(quote_ident(name)) > 0",
            [tables],
        )
        return [name for (name,) in cursor.fetchall()]
