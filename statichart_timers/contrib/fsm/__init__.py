"""Timed transitions for django-fsm-2."""

try:
    import django_fsm  # noqa: F401
except ImportError as error:
    raise ImportError("TimedFSM needs django-fsm-2. Install statichart-timers[fsm].") from error

from . import _checks  # noqa: F401  (registers them)
from ._model import TimedFSM

__all__ = ["TimedFSM"]

# Hosts' migrations name a mixin by its module, and must go on importing.
TimedFSM.__module__ = __name__
