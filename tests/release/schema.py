"""Moving the test database between our migrations, and reading what it then holds."""

from django.core.management import call_command

from tests.support.sql import sql

APP = "statichart_timers"
ROUTINES = "SELECT proname, pg_get_functiondef(oid) FROM pg_proc WHERE proname LIKE 'statichart%'"


def migrate(*target, **options):
    """To the latest migration, unless one is named."""
    call_command("migrate", APP, *target, verbosity=0, **options)


def routines():
    """The name and the whole definition of each."""
    return sorted(sql(ROUTINES))
