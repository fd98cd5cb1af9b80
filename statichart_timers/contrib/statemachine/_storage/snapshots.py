"""Whether a field's value is still the one that the database has, whatever its type.

`==` cannot say. It is true for `[1]` and `[True]`, and false for two equal objects of a class that
does not define it. A value's pickle holds all that is in it, so a change in place always shows.
These pickles never leave the instance that made them.
"""

import pickle
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any, NamedTuple
from uuid import UUID

from django.core.files import File
from django.db.models import Field

_IMMUTABLE = {type(None), bool, int, float, str, bytes, Decimal, UUID}
_IMMUTABLE |= {date, datetime, time, timedelta}


class _Pickled(NamedTuple):
    data: bytes


class _Unknown:
    """The snapshot of a value that cannot be copied. It always counts as edited."""


def snapshot(value: Any) -> Any:
    """A record of the value that later changes to the value do not reach."""
    if type(value) in _IMMUTABLE or is_expression(value):
        return value
    if isinstance(value, File):  # the column holds its name, once the storage has its content
        return value.name or "" if getattr(value, "_committed", False) else _Unknown
    try:
        return _Pickled(pickle.dumps(value))
    except Exception:  # a value's own `__reduce__` may raise anything
        return _Unknown


def is_edited(field: "Field[Any, Any]", before: Any, value: Any) -> bool:
    """Whether saving `value` could write something else than the snapshot `before` holds."""
    now = snapshot(value)
    if now is _Unknown or before is _Unknown:
        return True
    if is_expression(now) or is_expression(before):
        return now is not before
    if _same(now, before):
        return False
    # A pickle also shows a filled cache, or text that a descriptor has turned into an object.
    try:
        now, before = (snapshot(field.get_prep_value(_value_of(each))) for each in (now, before))
    except Exception:  # save() will report the bad value, with the field's name
        return True
    return now is _Unknown or not _same(now, before)


def copy_of(value: Any) -> Any:
    """A copy that shares nothing with the value, or the value itself if there can be none."""
    taken = snapshot(value)
    return _value_of(taken) if isinstance(taken, _Pickled) else value


def is_expression(value: Any) -> bool:
    return hasattr(value, "resolve_expression")


def _same(first: Any, second: Any) -> bool:
    return first is second or (type(first) is type(second) and first == second)


def _value_of(taken: Any) -> Any:
    return pickle.loads(taken.data) if isinstance(taken, _Pickled) else taken
