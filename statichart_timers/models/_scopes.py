"""From a row to its scope, such as `shop.order:42`, and back."""

from typing import Any

from django.apps import apps
from django.core.exceptions import ValidationError
from django.db import models, router

from .._core.errors import InvalidTimer
from ._job import TimerJob


def scope_of(row: models.Model) -> str:
    """The concrete model and the primary key of any saved row."""
    model = row._meta.concrete_model or type(row)
    if row.pk is None:
        raise InvalidTimer(f"scope needs a primary key: save the {model.__name__} first.")
    key = model._meta.pk
    if isinstance(key, models.CompositePrimaryKey):
        return f"{model._meta.label_lower}:{key.value_to_string(row)}"
    return f"{model._meta.label_lower}:{key.to_python(row.pk)}"


def scope_of_key(function: str, key: str) -> str:
    """The scope of a timer function's text key."""
    return f"function:{function}:{key}"


def key_of_scope(function: str, scope: str) -> str | None:
    """Undo `scope_of_key`. `None` if the scope is of another kind."""
    prefix = f"function:{function}:"
    return scope.removeprefix(prefix) if scope.startswith(prefix) else None


def model_of(scope: str) -> type[models.Model] | None:
    """The installed model that a scope names, if there is one."""
    label, colon, _ = scope.partition(":")
    try:
        return apps.get_model(label) if colon else None
    except (LookupError, ValueError):
        return None


def row_of(scope: str, timers_database: str, base: type = models.Model) -> models.QuerySet[Any]:
    """The row that `scope` names, if it still exists.

    Raise `LookupError` if the scope cannot name a row of a subclass of `base`.
    """
    model = model_of(scope)
    try:
        if model is None or not issubclass(model, base):
            raise LookupError(f"It names no installed {base.__name__}, or has no primary key.")
        pk = model._meta.pk.to_python(scope.partition(":")[2])
    except (LookupError, ValueError, ValidationError) as error:
        kind = "model" if base is models.Model else f"{base.__name__} model"
        raise LookupError(
            f"Scope {scope!r} does not name a row of a {kind}, as 'shop.order:42' does. "
            "A scope of another kind needs a delivery backend of its own."
        ) from error
    usual = timers_database == router.db_for_write(TimerJob)
    database = router.db_for_write(model) if usual else timers_database
    return model._base_manager.using(database).filter(pk=pk)
