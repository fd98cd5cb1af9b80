"""Which schemas have an app's tables, according to the settings of django-tenants."""

from django.conf import settings
from django.core.checks import CheckMessage, Error
from django_tenants.routers import TenantSyncRouter
from django_tenants.utils import get_public_schema_name, get_tenant_types, has_multi_type_tenants

_is_among = TenantSyncRouter().app_in_list


def is_in_public(app_label: str) -> bool:
    if not has_multi_type_tenants():
        return bool(_is_among(app_label, settings.SHARED_APPS))  # type: ignore[misc]
    return bool(_is_among(app_label, get_tenant_types()[get_public_schema_name()]["APPS"]))


def is_in_tenants(app_label: str, tenant_type: str | None = None) -> bool:
    """Without a type, whether tenants of any type have the app."""
    if not has_multi_type_tenants():
        return bool(_is_among(app_label, settings.TENANT_APPS))  # type: ignore[misc]
    return any(
        _is_among(app_label, entry["APPS"])
        for name, entry in get_tenant_types().items()
        if name != get_public_schema_name() and tenant_type in (None, name)
    )


def check_shared(**_: object) -> list[CheckMessage]:
    """Is the timers' table in the public schema, and only there?"""
    if is_in_public("statichart_timers") and not is_in_tenants("statichart_timers"):
        return []
    return [
        Error(
            "Clusters fire the timers in the public schema, and would miss those in a tenant's.",
            hint="Put 'statichart_timers' in SHARED_APPS, and not in TENANT_APPS.",
            id="statichart_timers.E401",
        )
    ]
