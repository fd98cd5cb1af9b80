"""A primary key as text, and back. One row has one text, however its key was spelt.

That text is the one of a row loaded from the database. Stored timers hold it, so it cannot change.
"""

import ast
from datetime import datetime
from decimal import ROUND_HALF_EVEN, ROUND_HALF_UP
from types import SimpleNamespace
from typing import Any

from django.conf import settings
from django.core.exceptions import ValidationError
from django.db import connections, models
from django.utils import timezone

#: What is raised for a key that the model cannot have.
BAD_KEY = (ArithmeticError, SyntaxError, TypeError, ValidationError, ValueError)


def key_to_text(model: type[models.Model], pk: Any, database: str) -> str:
    field: Any = model._meta.pk
    if not isinstance(field, models.CompositePrimaryKey):
        return f"{_as_loaded(field, pk, database)}"
    row: Any = SimpleNamespace(pk=_parts_as_loaded(field, pk, database))
    return field.value_to_string(row)


def text_to_key(model: type[models.Model], text: str, database: str) -> Any:
    """It also reads the other spellings that release 1.0.0 stored."""
    field: Any = model._meta.pk
    if type(field) in (models.AutoField, models.BigAutoField):
        return int(text)  # the usual case, quickly
    if isinstance(field, models.CompositePrimaryKey):
        return _parts_as_loaded(field, field.to_python(text), database)
    if isinstance(_storing_field(field), models.BinaryField):
        return ast.literal_eval(text)  # b'...', which the field would read as base64
    return _as_loaded(field, text, database)


def _parts_as_loaded(key: Any, parts: Any, database: str) -> tuple[Any, ...]:
    return tuple(_as_loaded(*each, database) for each in zip(key.fields, parts, strict=True))


def _storing_field(field: Any) -> Any:
    """The field whose type the column has."""
    while isinstance(field, models.ForeignKey):
        field = field.target_field
    return field.output_field if field.generated else field


def _as_loaded(field: Any, value: Any, database: str) -> Any:
    """What the database would give back for `value`. This makes no query."""
    field = _storing_field(field)
    value = field.to_python(value)
    if hasattr(field, "from_db_value"):
        return value  # a field with a type of its own, which only `to_python` knows
    if isinstance(field, models.DateTimeField):
        return _datetime_as_loaded(value, database)
    if isinstance(field, models.TimeField):
        return value.replace(tzinfo=None)
    if isinstance(field, models.DecimalField) and field.decimal_places is not None:
        # PostgreSQL rounds when it stores. On SQLite, Django rounds when it loads.
        is_sqlite = connections[database].vendor == "sqlite"
        last_place = field.to_python(f"1e-{field.decimal_places}")
        value = value.quantize(
            last_place, ROUND_HALF_EVEN if is_sqlite else ROUND_HALF_UP, field.context
        )
        return value.copy_abs() if value.is_zero() else value
    if isinstance(field, models.BinaryField):
        return bytes(value)
    if isinstance(field, models.CharField | models.TextField):
        # A subclass may change the text on its way in, for example to lower case.
        stored = field.get_prep_value(value)
        return str.__str__(stored) if isinstance(stored, str) else value  # an enum's plain value
    return value


def _datetime_as_loaded(value: datetime, database: str) -> datetime:
    value = datetime.combine(value.date(), value.timetz())  # a subclass may print differently
    default_zone = timezone.get_default_timezone()
    if not settings.USE_TZ:
        return timezone.make_naive(value, default_zone) if timezone.is_aware(value) else value
    if timezone.is_naive(value):
        value = timezone.make_aware(value, default_zone)
    return value.astimezone(connections[database].timezone)
