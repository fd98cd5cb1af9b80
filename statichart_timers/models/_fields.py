"""Column types and expressions that behave the same on both databases. Migrations import these."""

from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from django.db import models
from django.db.backends.base.base import BaseDatabaseWrapper

from .._store import clock, store_for
from .._store.sqlite.rows import as_text

if TYPE_CHECKING:
    _CharField = models.CharField[Any, Any]
    _DateTimeField = models.DateTimeField[Any, Any]
else:
    _CharField, _DateTimeField = models.CharField, models.DateTimeField


class NameField(_CharField):
    """Compared byte by byte: that is quick, and lets a search by prefix use an index."""

    def db_parameters(self, connection: BaseDatabaseWrapper) -> Any:
        collation = "C" if connection.vendor == "postgresql" else None
        return {**super().db_parameters(connection), "collation": collation}


class InstantField(_DateTimeField):
    """Stored in UTC even with `USE_TZ` off, so that a change of clocks moves no timer."""

    def get_db_prep_value(
        self, value: Any, connection: BaseDatabaseWrapper, prepared: bool = False
    ) -> Any:
        value = value if prepared else self.get_prep_value(value)
        if not isinstance(value, datetime):
            return value
        return as_text(value) if connection.vendor == "sqlite" else clock.to_utc(value)

    def from_db_value(
        self, value: datetime | None, expression: object, connection: BaseDatabaseWrapper
    ) -> datetime | None:
        if value is None or connection.vendor != "sqlite":
            return value
        return clock.for_host(value.replace(tzinfo=UTC))


class DatabaseNow(models.Func):
    """The clock that timers run on, read when the query runs."""

    output_field = InstantField()

    def as_sql(self, compiler: Any, connection: Any, *_: Any, **__: Any) -> Any:
        if connection.vendor == "postgresql" and not clock.virtual_now:
            return "STATEMENT_TIMESTAMP()", ()
        now = store_for(connection.alias).now()
        return compiler.compile(models.Value(now, self.output_field))


class IndexedScope(models.Func):
    """The scope, spelt as the partial indexes spell it: see the top of routines.py."""

    template = "SUBSTR(%(expressions)s, 1)"

    def as_postgresql(self, compiler: Any, connection: Any, **extra: Any) -> Any:
        return self.as_sql(compiler, connection, template="SUBSTRING(%(expressions)s, 1)", **extra)


class Elapsed(models.Func):
    """The difference of two instants, in a form that can be added to a third.

    PostgreSQL would count whole days in it, which are not all 24 hours long.
    """

    template = "%(expressions)s"
    output_field = models.DurationField()

    def as_postgresql(self, compiler: Any, connection: Any, **extra: Any) -> Any:
        template = "(extract(epoch FROM %(expressions)s) * interval '1 second')"
        return self.as_sql(compiler, connection, template=template, **extra)
