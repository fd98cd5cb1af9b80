"""Reading a large table in flat memory."""

from collections.abc import Iterator
from typing import Any

from django.db.models import QuerySet

_CHUNK = 500


def in_chunks(rows: QuerySet[Any, Any]) -> Iterator[list[Any]]:
    """Each row needs a `pk`. Not `iterator()`, whose cursor PgBouncer would lose."""
    rows = rows.order_by("pk")
    chunk = list(rows[:_CHUNK])
    while chunk:
        yield chunk
        chunk = list(rows.filter(pk__gt=chunk[-1].pk)[:_CHUNK])
