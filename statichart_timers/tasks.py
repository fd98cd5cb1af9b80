"""A backend for `django.tasks`. On Django 5.2 it needs the `tasks` extra."""

from ._tasks.framework import IS_INSTALLED

__all__ = ["TimerBackend"]

# Other queues import the `tasks` module of every installed app, so this one must always import.
if IS_INSTALLED:
    from ._tasks.backend import TimerBackend
