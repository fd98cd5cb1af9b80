"""What django-stubs loads."""

INSTALLED_APPS = [
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "statichart_timers",
    "statichart_timers.contrib.statemachine",
]
