"""A project with django-tenants has to keep its tenants' timers apart."""

from django.apps import apps
from django.conf import settings
from django.core.checks import CheckMessage, Error

from .._core.errors import InvalidTimer
from ..models import _tenancy

_APP = "statichart_timers.contrib.tenants"
_PROBLEM = (
    "This project uses django-tenants, and its timers would not name a tenant. Rows of two "
    "tenants with the same primary key would share their timers."
)
_HINT = f"Add {_APP!r} to SHARED_APPS, beside 'statichart_timers'."


class _UnnamedTenants(_tenancy.Tenancy):
    def prefix_for(self, model: object = None) -> str:
        raise InvalidTimer(f"scope needs a tenant. {_PROBLEM} {_HINT}")

    prefix = prefix_for


def check_tenants(**_: object) -> list[CheckMessage]:
    return [Error(_PROBLEM, hint=_HINT, id="statichart_timers.E402")] if _lacks_our_app() else []


def refuse_unnamed_tenants() -> None:
    """A web server runs no checks, so `arm` has to say it too."""
    if _lacks_our_app():
        _tenancy.current = _UnnamedTenants()


def _lacks_our_app() -> bool:
    engines = [database.get("ENGINE", "") for database in settings.DATABASES.values()]
    has_tenants = apps.is_installed("django_tenants") or any(
        engine.startswith("django_tenants.") for engine in engines
    )
    return has_tenants and not apps.is_installed(_APP)
