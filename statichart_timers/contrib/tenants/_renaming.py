"""Timers name a schema, so they have to follow when that name is changed, freed or used again."""

import secrets
from collections.abc import Collection
from typing import Any

from django.db import router, transaction
from django_tenants.utils import schema_exists

from ...models import TimerJob
from .._internals import move_scopes, scope_starts_with
from ._schemas import DROPPED, prefix_of


def follow_schema_name(
    *, instance: Any, raw: bool, using: str, update_fields: Collection[str] | None, **_: Any
) -> None:
    """Called before a tenant is saved."""
    new = instance.schema_name
    if raw or not prefix_of(new) or (update_fields and "schema_name" not in update_fields):
        return
    stored = type(instance)._base_manager.using(using).filter(pk=instance.pk)
    old = stored.values_list("schema_name", flat=True).first()
    database = router.db_for_write(TimerJob)
    if old is None:
        if not schema_exists(new, using):
            _set_aside(database, new)
    elif old != new and not schema_exists(old, using):  # `schema_rename` has just renamed it
        with transaction.atomic(database):
            _set_aside(database, new)
            move_scopes(database, prefix_of(old), prefix_of(new))


def cancel_timers(*, instance: Any, **_: Any) -> None:
    """Called after a tenant is deleted."""
    if prefix := prefix_of(instance.schema_name):
        TimerJob.objects.filter(scope_starts_with(prefix)).cancel_pending()


def _set_aside(database: str, schema: str) -> None:
    """A tenant must not inherit the timers of a dropped one that had the same name.

    They move to a schema that does not exist, where they are discarded when they fire.
    """
    move_scopes(database, prefix_of(schema), prefix_of(DROPPED + secrets.token_hex(4)))
