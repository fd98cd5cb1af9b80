"""The hooks through which `contrib.tenants` gives each tenant timers of its own."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar

from django.db import models

_Timers = TypeVar("_Timers", bound=models.QuerySet[Any])


class Tenancy:
    """A project without tenants. `contrib.tenants` puts a subclass in `current`."""

    def prefix(self) -> str:
        """What the current tenant's scopes start with. It holds no colon."""
        return ""

    def prefix_for(self, model: type[models.Model]) -> str:
        """`prefix`, or nothing for a model that all tenants share."""
        return ""

    def without_prefix(self, scope: str) -> str:
        return scope

    def prefix_in(self, scope: str) -> str:
        """What `without_prefix` takes away."""
        return scope.removesuffix(self.without_prefix(scope))

    def prefixes(self, model: type[models.Model]) -> list[str]:
        """The prefix of each schema that has a table for `model`. Pass one to `entered`."""
        return [""]

    def require_current(self, scope: str, model: type[models.Model]) -> None:
        """Raise `LookupError` unless a query for `model` would reach the scope's own row."""

    def visible(self, timers: _Timers) -> _Timers:
        """Those of `timers` that the current tenant may see."""
        return timers

    def entered(self, scope: str, database: str) -> AbstractContextManager[object]:
        """Surrounds a delivery, and each callback that runs after it. It makes no query."""
        return nullcontext()

    def is_gone(self, scope: str, database: str) -> bool:
        """Whether the scope's tenant has been dropped, so that its timers are discarded."""
        return False


current = Tenancy()
