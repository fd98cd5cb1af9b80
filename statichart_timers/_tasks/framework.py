"""`django.tasks` or, on Django 5.2, its backport. With neither, only `IS_INSTALLED` is here."""

from importlib.util import find_spec
from typing import TYPE_CHECKING

__all__ = [
    "IS_INSTALLED",
    "BaseTaskBackend",
    "InvalidTask",
    "base",
    "exceptions",
    "normalize_json",
    "signals",
    "task_backends",
]

IS_INSTALLED = bool(find_spec("django.tasks") or find_spec("django_tasks"))

if TYPE_CHECKING or find_spec("django.tasks"):
    from django.tasks import base, exceptions, signals, task_backends
    from django.tasks.backends.base import BaseTaskBackend
    from django.tasks.exceptions import InvalidTask
    from django.utils.json import normalize_json
elif IS_INSTALLED:
    from django_tasks import base, exceptions, signals, task_backends
    from django_tasks.backends.base import BaseTaskBackend
    from django_tasks.exceptions import InvalidTaskError as InvalidTask
    from django_tasks.utils import normalize_json
