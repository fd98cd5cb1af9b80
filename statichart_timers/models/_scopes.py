"""From a row to its scope, such as `shop.order:42`, and back.

With `contrib.tenants`, a tenant's scopes have a prefix: `tenant=acme/shop.order:42`.
"""

from collections.abc import Callable, Collection
from typing import Any

from django.apps import apps
from django.db import models, router
from django.db.models.functions import StrIndex, Substr
from django.db.models.lookups import Exact

from .._core.errors import InvalidTimer
from .._core.limits import MAX_NAME_LENGTH, checked_name
from . import _tenancy
from ._job import TimerJob, TimerManager
from ._keys import BAD_KEY, key_to_text, text_to_key


def scope_of(row: models.Model) -> str:
    """The concrete model and the primary key of any saved row."""
    return scope_of_pk(row.__class__, row.pk, row._state.db)


def scope_of_pk(model: type[models.Model], pk: Any, database: str | None = None) -> str:
    """`scope_of`, for a row that is not loaded."""
    model = model._meta.concrete_model or model
    for part in pk if isinstance(model._meta.pk, models.CompositePrimaryKey) else [pk]:
        if part is None or hasattr(part, "resolve_expression"):  # such as a `db_default`
            raise InvalidTimer(f"scope needs a primary key: save the {model.__name__} first.")
    try:
        key = key_to_text(model, pk, database or router.db_for_write(model))
    except BAD_KEY as error:
        raise InvalidTimer(
            f"scope needs a primary key that a {model.__name__} can have, not {pk!r}."
        ) from error
    return f"{_tenancy.current.prefix_for(model)}{model._meta.label_lower}:{key}"


def scope_maker(model: type[models.Model], database: str) -> Callable[[Any], str]:
    """`scope_of_pk` for many keys that were read from the database."""
    model = model._meta.concrete_model or model
    start = f"{_tenancy.current.prefix_for(model)}{model._meta.label_lower}:"

    def scope(pk: Any) -> str:
        if type(pk) is int:
            return f"{start}{pk}"
        return checked_name("scope", start + key_to_text(model, pk, database))

    return scope


def manager_for(row: models.Model) -> TimerManager:
    """The manager of the database that holds this row's timers."""
    model = row.__class__  # `type()` would not see through a lazy `request.user`
    database = router.db_for_write(model, instance=row)
    if database == router.db_for_write(model):
        return TimerJob.objects
    if database == router.db_for_write(TimerJob):
        raise InvalidTimer(
            f"scope {scope_of(row)!r} would name another row: this one is on {database!r}, "
            f"whose timers go to the {model.__name__} rows on {router.db_for_write(model)!r}."
        )
    # A row that was put on another database keeps its timers beside it.
    return TimerJob.objects.db_manager(database)


def scope_of_key(function: str, key: str) -> str:
    """The scope of a timer function's text key, which belongs to the current tenant."""
    return f"{_tenancy.current.prefix()}function:{function}:{key}"


def key_of_scope(function: str, scope: str) -> str | None:
    """Undo `scope_of_key`. `None` if the scope is of another kind."""
    scope, start = _tenancy.current.without_prefix(scope), f"function:{function}:"
    return scope.removeprefix(start) if scope.startswith(start) else None


def scope_starts_with(prefix: str) -> models.Q:
    """A range, since SQLite's `LIKE` ignores case and uses no index."""
    return models.Q(scope__range=(prefix, prefix.ljust(MAX_NAME_LENGTH, "\U0010ffff")))


def of_rows(scopes: Collection[str]) -> models.Q:
    """The timers of these scopes, and of the functions that their rows have invoked.

    Those have the row's scope, a `#`, and more. A text key may hold a `#` too.
    """
    found = models.Q(scope__in=scopes)
    for scope in scopes:
        if kinds := getattr(model_of(scope), "_timer_kinds_below", ()):
            is_last = Exact(StrIndex(Substr("scope", len(scope) + 2), models.Value("#")), 0)
            found |= scope_starts_with(f"{scope}#") & models.Q(is_last, kind__in=kinds)
    return found


def model_of(scope: str) -> type[models.Model] | None:
    """The installed model that a scope names, if there is one."""
    label, colon, _ = _tenancy.current.without_prefix(scope).partition(":")
    try:
        return apps.get_model(label) if colon else None
    except (LookupError, ValueError):
        return None


def row_of(scope: str, timers_database: str, base: type = models.Model) -> models.QuerySet[Any]:
    """The row that `scope` names, if it still exists.

    Raise `LookupError` if the scope cannot name a row of a subclass of `base`, or if that row is
    not in the current schema.
    """
    model, database, [pk] = locate([scope], timers_database, base)
    return model._base_manager.using(database).filter(pk=pk)


def rows_of(
    scopes: list[str], timers_database: str, base: type
) -> tuple[models.QuerySet[Any], list[Any]]:
    """`row_of` for scopes of one model and one tenant, and the key that each of them names."""
    model, database, keys = locate(scopes, timers_database, base)
    return model._base_manager.using(database).filter(pk__in=keys), keys


def locate(
    scopes: list[str], timers_database: str, base: type
) -> tuple[type[models.Model], str, list[Any]]:
    """The model, its database, and the key that each scope names."""
    scope = scopes[0]
    model = model_of(scope)
    try:
        if model is None or not issubclass(model, base):
            raise LookupError(
                f"Its model is not an installed {base.__name__}, or it has no primary key."
            )
        usual = timers_database == router.db_for_write(TimerJob)
        database = router.db_for_write(model) if usual else timers_database
        keys = [text_to_key(model, each.partition(":")[2], database) for each in scopes]
    except (LookupError, *BAD_KEY) as error:
        kind = "model" if base is models.Model else f"{base.__name__} model"
        raise LookupError(
            f"Scope {scope!r} does not name a row of a {kind}, as 'shop.order:42' does. "
            "A scope of another kind needs a delivery backend of its own."
        ) from error
    _tenancy.current.require_current(scope, model)
    return model, database, keys
