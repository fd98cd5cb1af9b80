"""Settings for the tests, and for the processes that they start.

TEST_DATABASE is "sqlite" or "postgresql". conftest.py then points DATABASES at a throwaway one,
and child processes get that, and any other override, as JSON in TEST_SETTINGS.
"""

import json
import os
from importlib.util import find_spec
from pathlib import Path

SECRET_KEY = "for the tests alone"
USE_TZ = True
TIME_ZONE = "Europe/Berlin"
ROOT_URLCONF = "tests.urls"
STATIC_URL = "/static/"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]

INSTALLED_APPS = [
    "django.contrib.admin",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.messages",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    "django_q",
    *filter(find_spec, ["django_tasks_db"]),  # the backend that ours is compared with
    "statichart_timers",
    "statichart_timers.contrib.statemachine",
    *sorted(
        f"tests.apps.{path.parent.name}" for path in Path(__file__).parent.glob("apps/*/models.py")
    ),
]
MIDDLEWARE = [
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
]
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ]
        },
    }
]

VENDOR = os.environ.get("TEST_DATABASE", "sqlite")
SQLITE_OPTIONS = {"init_command": "PRAGMA synchronous=NORMAL"}  # only to make the tests quicker
DATABASES = {
    alias: {
        "sqlite": {"ENGINE": "django.db.backends.sqlite3", "OPTIONS": dict(SQLITE_OPTIONS)},
        "postgresql": {"ENGINE": "django.db.backends.postgresql", "USER": "postgres"},
    }[VENDOR]
    | {"NAME": ":memory:" if VENDOR == "sqlite" else alias, "TEST": {"DEPENDENCIES": []}}
    for alias in ("default", "other")
}

Q_CLUSTER = {
    "orm": "default",
    "broker_class": "statichart_timers.broker.TimerBroker",
    "workers": 2,
    "timeout": 90,
    "retry": 120,
}
TASKS = {"default": {"BACKEND": "statichart_timers.tasks.TimerBackend", "QUEUES": []}}
MIGRATION_MODULES = {"django_tasks_database": None}  # only to make the tests quicker
STATICHART_TIMERS = {"DELIVERIES": {"script": {"BACKEND": "tests.apps.core.script.ScriptDelivery"}}}
# Some test models name a delivery that only their own tests set up.
SILENCED_SYSTEM_CHECKS = ["statichart_timers.W502"]

globals().update(json.loads(os.environ.get("TEST_SETTINGS", "{}")))
