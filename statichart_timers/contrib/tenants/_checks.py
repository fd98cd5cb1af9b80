"""Is the timers' table in the public schema, and only there?"""

from django.core.checks import CheckMessage, Error

from ._apps import is_in_public, is_in_tenants


def check_shared(**_: object) -> list[CheckMessage]:
    if is_in_public("statichart_timers") and not is_in_tenants("statichart_timers"):
        return []
    return [
        Error(
            "Clusters fire the timers in the public schema, and would miss those in a tenant's.",
            hint="Put 'statichart_timers' in SHARED_APPS, and not in TENANT_APPS.",
            id="statichart_timers.E401",
        )
    ]
