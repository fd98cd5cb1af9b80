"""Finding scopes by how they start."""

from django.db.models import Q

from .._core.limits import MAX_NAME_LENGTH


def scope_starts_with(prefix: str) -> Q:
    """A range, since SQLite's `LIKE` ignores case and uses no index."""
    return Q(scope__range=(prefix, prefix.ljust(MAX_NAME_LENGTH, "\U0010ffff")))
