"""A schema per tenant, with django-tenants. Add this app to `SHARED_APPS`."""

try:
    import django_tenants  # noqa: F401
except ImportError as error:
    raise ImportError(
        "statichart_timers.contrib.tenants needs django-tenants. "
        "Install statichart-timers[tenants]."
    ) from error
