"""A small shop. It runs on SQLite, unless DATABASE_URL names another database."""

from pathlib import Path

import dj_database_url

BASE_DIR = Path(__file__).resolve().parent

SECRET_KEY = "an example, and no secret"
DEBUG = True
ROOT_URLCONF = "example_project.urls"
STATIC_URL = "static/"
TIME_ZONE = "UTC"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
EMAIL_BACKEND = "django.core.mail.backends.console.EmailBackend"

INSTALLED_APPS = [
    "django.contrib.admin",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.messages",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    "django_q",
    "statichart_timers",
    "statichart_timers.contrib.statemachine",
    "example_project.billing",
    "example_project.fulfilment",
    "example_project.shop",
    "example_project.support",
]

database = dj_database_url.config(default=f"sqlite:///{BASE_DIR / 'db.sqlite3'}", conn_max_age=60)
DATABASES = {"default": database}
BANK_LEDGER = BASE_DIR / "bank.sqlite3"  # of the pretend bank in `fulfilment`

Q_CLUSTER = {
    "orm": "default",
    "broker_class": "statichart_timers.broker.TimerBroker",
    "workers": 2,
    "timeout": 90,
    "retry": 120,
}

TASKS = {"default": {"BACKEND": "statichart_timers.tasks.TimerBackend"}}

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
