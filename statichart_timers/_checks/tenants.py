"""Does a project with django-tenants keep its tenants' timers apart?"""

from django.apps import apps
from django.conf import settings
from django.core.checks import CheckMessage, Warning

_APP = "statichart_timers.contrib.tenants"


def check_tenants(**_: object) -> list[CheckMessage]:
    engines = [database.get("ENGINE", "") for database in settings.DATABASES.values()]
    has_tenants = apps.is_installed("django_tenants") or any(
        engine.startswith("django_tenants.") for engine in engines
    )
    if not has_tenants or apps.is_installed(_APP):
        return []
    return [
        Warning(
            "This project uses django-tenants, and its timers do not name a tenant. Rows of two "
            "tenants with the same primary key would share their timers.",
            hint=f"Add {_APP!r} to SHARED_APPS, beside 'statichart_timers'.",
            id="statichart_timers.W401",
        )
    ]
