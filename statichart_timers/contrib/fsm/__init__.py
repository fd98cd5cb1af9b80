"""Timed transitions for django-fsm-2."""

try:
    import django_fsm
except ImportError as error:
    raise ImportError("TimedFSM needs django-fsm-2. Install statichart-timers[fsm].") from error

from django.db.models import QuerySet
from django.db.models.signals import class_prepared

from . import _bulk, _checks, _forms, _transitions  # noqa: F401  (`_checks` registers itself)
from ._model import TimedFSM

__all__ = ["TimedFSM"]

# Hosts' migrations name a mixin by its module, and must go on importing.
TimedFSM.__module__ = __name__

# Neither library has a hook for these. For any other model, each only calls what it replaces.
QuerySet.update = _bulk.update  # type: ignore[method-assign]
QuerySet.bulk_update = _bulk.bulk_update  # type: ignore[method-assign]
QuerySet.bulk_create = _bulk.bulk_create  # type: ignore[method-assign]
django_fsm.FSMFieldMixin.change_state = _transitions.change_state

class_prepared.connect(_forms.guard_form_fields)
