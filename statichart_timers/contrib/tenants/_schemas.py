"""A tenant's scopes name its schema, as `tenant=acme/shop.order:42` does. This is stored."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar
from urllib.parse import unquote

from django.db import connections, models
from django.db.models import F, Func
from django.utils.functional import SimpleLazyObject
from django_tenants.utils import (
    get_public_schema_name,
    get_tenant_database_alias,
    get_tenant_model,
    has_multi_type_tenants,
)

from ... import InvalidTimer
from .._internals import scope_starts_with, tenancy
from ._apps import is_in_public, is_in_tenants

_Timers = TypeVar("_Timers", bound=models.QuerySet[Any])

#: How the made-up schema starts to which the timers of a tenant that is gone are moved.
DROPPED = "dropped-"

_PREFIX = re.compile(r"tenant=([^/:]+)/")
_ESCAPES = str.maketrans({"%": "%25", "/": "%2F", ":": "%3A"})  # a schema's name may hold these


def prefix_of(schema: str) -> str:
    return "" if schema == get_public_schema_name() else f"tenant={schema.translate(_ESCAPES)}/"


def _schema_of(scope: str) -> str | None:
    """`None` for a scope of the public schema."""
    found = _PREFIX.match(scope)
    return unquote(found[1]) if found else None


def _connection() -> Any:
    return connections[get_tenant_database_alias()]


def _tenants() -> Any:
    return get_tenant_model()._base_manager.using(get_tenant_database_alias())


def _live_tenants() -> Any:
    """Deleting a tenant may leave its schema, and dropping a schema leaves its tenant."""
    quoted = Func(F("schema_name"), function="quote_ident")
    schema = Func(quoted, function="to_regnamespace", output_field=models.TextField())
    return _tenants().alias(timers_schema=schema).filter(timers_schema__isnull=False)


def _type_of(tenant: Any) -> str | None:
    return tenant.get_tenant_type() if has_multi_type_tenants() else None


class SchemaTenancy(tenancy.Tenancy):
    def prefix(self) -> str:
        return prefix_of(_connection().schema_name)

    def prefix_for(self, model: type[models.Model]) -> str:
        app_label = model._meta.app_label
        if prefix := self.prefix():
            return prefix if is_in_tenants(app_label, _type_of(_connection().tenant)) else ""
        if is_in_tenants(app_label) and not is_in_public(app_label):
            raise InvalidTimer(
                f"scope needs a tenant: each has its own {model._meta.label} rows, and the "
                "current schema is the public one. Use the row inside tenant_context()."
            )
        return ""

    def without_prefix(self, scope: str) -> str:
        found = _PREFIX.match(scope)
        return scope[found.end() :] if found else scope

    def prefixes(self, model: type[models.Model]) -> list[str]:
        app_label = model._meta.app_label
        if self.prefix():
            return [prefix] if (prefix := self.prefix_for(model)) else []
        return [""] * is_in_public(app_label) + [
            prefix_of(tenant.schema_name)
            for tenant in _live_tenants().exclude(schema_name=get_public_schema_name())
            if is_in_tenants(app_label, _type_of(tenant))
        ]

    def require_current(self, scope: str, model: type[models.Model]) -> None:
        if _schema_of(scope) is None and not is_in_public(model._meta.app_label):
            raise LookupError(
                f"Scope {scope!r} names no tenant, and only tenants have {model._meta.label} "
                "rows. If it was stored before statichart_timers.contrib.tenants was installed, "
                "arm the timer again in its tenant, and cancel this one."
            )
        try:
            is_current = self.prefix_for(model) + self.without_prefix(scope) == scope
        except InvalidTimer:
            is_current = False
        if not is_current:
            raise LookupError(
                f"Scope {scope!r} names no row that the schema {_connection().schema_name!r} has."
            )

    def visible(self, timers: _Timers) -> _Timers:
        """The public schema is the operator's, and sees every timer."""
        prefix = self.prefix()
        return timers.filter(scope_starts_with(prefix)) if prefix else timers

    @contextmanager
    def entered(self, scope: str, database: str) -> Iterator[None]:
        # The schema is set even if it is the current one. That makes django-tenants send its
        # search path again, which the rollback of an earlier delivery may have undone.
        connection, schema = _connection(), _schema_of(scope)
        outside = connection.tenant, connection.include_public_schema
        try:
            if schema is None:
                connection.set_schema_to_public()
            else:
                connection.set_tenant(_LazyTenant(schema))
            yield
        finally:
            connection.set_tenant(*outside)

    def is_gone(self, scope: str, database: str) -> bool:
        schema = _schema_of(scope)
        if schema is None or _live_tenants().filter(schema_name=schema).exists():
            return False
        if schema.startswith(DROPPED):
            return True
        # It may only have been renamed. Nor can it be delivered: it would find the public tables.
        raise LookupError(
            f"Scope {scope!r} names the schema {schema!r}, which is missing or has no tenant. If "
            "it was renamed, give it that name again, use schema_rename(), and retry the timers. "
            f"If it is gone, run timers_cancel --scope-prefix {prefix_of(schema)}"
        )


class _LazyTenant(SimpleLazyObject):  # type: ignore[type-arg]
    """A handler finds the real tenant in `connection.tenant`. It is loaded on first use."""

    def __init__(self, schema: str) -> None:
        load = cache(lambda: _tenants().get(schema_name=schema))
        super().__init__(load)
        self.__dict__.update(schema_name=schema, _load=load)  # plain assignment would load it

    # Python looks these up on the class, where `SimpleLazyObject` does not pass them on.
    def __enter__(self) -> Any:
        return self._load().__enter__()

    def __exit__(self, *error: object) -> None:
        self._load().__exit__(*error)
