"""A project with django-tenants. See test_with_django_tenants.py."""

import json
import os

from tests.settings import *  # noqa: F403

_EVERYWHERE = [f"django.contrib.{app}" for app in ("admin", "auth", "contenttypes", "sessions")]
SHARED_APPS = [
    "django_tenants",
    "tests.tenants.customers",
    "tests.apps.core",  # tests.support imports its models
    *_EVERYWHERE,
    "django.contrib.messages",
    "django_q",
    "statichart_timers",
    "statichart_timers.contrib.tenants",
    "statichart_timers.contrib.statemachine",
]
TENANT_APPS = ["tests.tenants.shop", "statichart_timers.contrib.statemachine"]
INSTALLED_APPS = list(dict.fromkeys(SHARED_APPS + TENANT_APPS))
TENANT_MODEL = "customers.Customer"
TENANT_DOMAIN_MODEL = "customers.Domain"
TENANT_LIMIT_SET_CALLS = os.environ.get("TENANT_LIMIT_SET_CALLS") == "1"
DATABASE_ROUTERS = ["django_tenants.routers.TenantSyncRouter"]
DATABASES = {"default": {"ENGINE": "django_tenants.postgresql_backend", "NAME": "tenants"}}
MIDDLEWARE = ["django_tenants.middleware.main.TenantMainMiddleware", *MIDDLEWARE]  # noqa: F405
ALLOWED_HOSTS = [".test"]
STATICHART_TIMERS = {
    "DELIVERIES": {"hasty": {"TIMEOUT": 1, "MAX_ATTEMPTS": 1}, "bulk": {"BATCH": 50}}
}

globals().update(json.loads(os.environ.get("TEST_SETTINGS", "{}")))
