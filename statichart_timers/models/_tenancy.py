"""The hooks through which `contrib.tenants` gives each tenant timers of its own."""

from contextlib import AbstractContextManager, nullcontext


class Tenancy:
    """A project without tenants. `contrib.tenants` puts a subclass in `current`."""

    def entered(self, scope: str, database: str) -> AbstractContextManager[object]:
        """Surrounds a delivery, and each callback that runs after it. It makes no query."""
        return nullcontext()

    def is_gone(self, scope: str, database: str) -> bool:
        """Whether the scope's tenant has been dropped, so that its timers are discarded."""
        return False


current = Tenancy()
