"""A long function's row is not locked, so a plain `save()` could undo what others have written.

A field that the function has left as it was loaded may be stale, or may be meant. So such a save is
refused. The next attempt loads the row afresh.
"""

from contextlib import suppress
from copy import deepcopy
from functools import cache
from typing import Any

from django.db import DatabaseError
from django.db.models import Model
from django.db.models.signals import pre_save


def refuse_stale_saves(row: Model) -> None:
    _listen_to(type(row))
    loaded = {}
    for field in row._meta.concrete_fields:
        is_written = not (field.generated or getattr(field, "auto_now", False))
        if is_written and field.attname in vars(row):
            with suppress(TypeError):  # a value that cannot be copied is not watched
                loaded[field.attname] = deepcopy(vars(row)[field.attname])
    vars(row._state)["timers_loaded"] = row.pk, loaded


@cache
def _listen_to(model: type[Model]) -> None:
    pre_save.connect(_check_save, sender=model)


def _check_save(*, instance: Any, using: str, update_fields: object, **_: object) -> None:
    key, loaded = vars(instance._state).get("timers_loaded", (None, {}))
    if key is None or instance.pk != key or using != instance._state.db:
        return  # any other instance, or a copy
    for name in list(loaded):
        if getattr(instance, name) != loaded[name]:
            del loaded[name]  # from now on it is the function's own
    if update_fields is not None:
        return
    stored = type(instance)._base_manager.using(using).filter(pk=key).first()
    row = f"{instance._meta.label} {key!r}"
    if stored is None:
        raise DatabaseError(f"save() would bring back {row}, which has been deleted.")
    if stale := [name for name, value in loaded.items() if getattr(stored, name) != value]:
        raise DatabaseError(
            f"save() would put back the old {', '.join(stale)} of {row}. A function with "
            "atomic=False does not lock its row: pass update_fields, or use update()."
        )
