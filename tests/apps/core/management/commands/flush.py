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
        statements = connection.ops.sql_flush(
            no_style(), sorted({*tables} - KEPT), reset_sequences=reset_sequences
        )
        connection.ops.execute_sql_flush(statements)
