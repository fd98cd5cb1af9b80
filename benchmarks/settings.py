"""Settings for the benchmarks, and for the workers that they start."""

import json
import os

SECRET_KEY = "for the benchmarks alone"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
TIME_ZONE = "UTC"
INSTALLED_APPS = [
    "django_q",
    "statichart_timers",
    "statichart_timers.contrib.statemachine",
    "procrastinate.contrib.django",
    "django_tasks_db",
    "benchmarks.work",
]
DATABASES = {}  # the benchmark starts a server, and fills this in
Q_CLUSTER = {
    "orm": "default",
    "broker_class": "statichart_timers.broker.TimerBroker",
    "workers": 2,
    "timeout": 90,
    "retry": 120,
    "log_level": "WARNING",
}
STATICHART_TIMERS = {
    "DELIVERIES": {
        "plain": {"BACKEND": "benchmarks.contenders.ours.PlainDelivery"},
        "batches": {"BATCH": 200},
        "limited": {"RATE": "100/s"},
    }
}
TASKS = {
    "default": {"BACKEND": "django_tasks_db.DatabaseBackend"},
    "timers": {"BACKEND": "statichart_timers.tasks.TimerBackend"},
}
PROCRASTINATE_IMPORT_PATHS = ["benchmarks.contenders.procrastinate"]

globals().update(json.loads(os.environ.get("TEST_SETTINGS", "{}")))
