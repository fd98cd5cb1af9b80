"""Python values as JSON that gives them back equal and of the same types.

`None`, booleans, floats, strings and ordinary integers are themselves. Anything else is an array
that starts with a tag: `["tuple", 1, 2]`, `["dict", key, value, ...]`, `["uuid", "..."]`.
This is a stored format: tags may be added, and never changed.

A value of a subclass, such as a `TextChoices` member, is stored as the plain value that it equals.
"""

import json
from base64 import b64decode, b64encode
from collections.abc import Callable
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

from .._core.errors import InvalidTimer
from .._core.limits import MAX_PAYLOAD_BYTES, MAX_PAYLOAD_DEPTH
from .plain_values import plain_value


def dumps(**fields: object) -> bytes:
    """Write the values of `fields` as one array. Their names appear only in errors."""
    writer = _Writer()
    text = _to_json([writer.write(field, value, 0) for field, value in fields.items()])
    encoded = text.encode("utf-8", "surrogatepass")
    if len(encoded) > MAX_PAYLOAD_BYTES:
        raise _too_large(" and ".join(name for name in fields if fields[name] is not None))
    return encoded


def loads(encoded: bytes) -> list[Any]:
    return [_read(node) for node in json.loads(encoded.decode("utf-8", "surrogatepass"))]


_to_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), check_circular=False).encode


class _Writer:
    def __init__(self) -> None:
        # A lower bound on the size so far, so that an enormous value is refused at once.
        self.size = 0

    def write(self, field: str, value: Any, depth: int, *, in_key: bool = False) -> object:
        """`in_key` is true inside a dict's key or a set's member, which has to stay hashable."""
        kind = type(value)
        if kind in _PLAIN or (kind is int and value.bit_length() < 64):
            self._count(field, 1 + len(value) if kind is str else 1)
            return value
        if kind in _SCALARS:
            return self._write_scalar(field, value)
        if kind not in (list, tuple, set, dict):
            return self.write(field, plain_value(field, value), depth, in_key=in_key)
        if in_key and kind is not tuple:
            raise InvalidTimer(f"{field} cannot hold a {kind.__name__} as a key or in a set.")
        if depth == MAX_PAYLOAD_DEPTH:
            raise InvalidTimer(
                f"{field} is more than {MAX_PAYLOAD_DEPTH} levels deep, or contains itself."
            )
        self._count(field, len('["set"]'))
        node: list[object] = [kind.__name__]
        if kind is dict:
            for key, item in value.items():
                node.append(self.write(field, key, depth + 1, in_key=True))
                node.append(self.write(field, item, depth + 1))
        else:
            in_key = in_key or kind is set
            node.extend(self.write(field, item, depth + 1, in_key=in_key) for item in value)
        return node

    def _write_scalar(self, field: str, value: Any) -> list[object]:
        kind = type(value)
        # The text is larger than the value, so do not build it if the value is already too large.
        length = value.bit_length() // 8 if kind is int else len(value) if kind is bytes else 0
        if length > MAX_PAYLOAD_BYTES:
            raise _too_large(field)
        node = [kind.__name__.lower(), *_SCALARS[kind](value)]
        self._count(field, sum(len(part) for part in node if isinstance(part, str)))
        return node

    def _count(self, field: str, size: int) -> None:
        self.size += size
        if self.size > MAX_PAYLOAD_BYTES:
            raise _too_large(field)


def _too_large(field: str) -> InvalidTimer:
    return InvalidTimer(
        f"{field} would take more than 1 MiB when encoded. Store it elsewhere and pass its key."
    )


def _write_clock(value: time | datetime) -> list[object]:
    """A named zone keeps its name; any other kind of zone becomes its offset."""
    zone: object = value.tzinfo.key if isinstance(value.tzinfo, ZoneInfo) else None
    if zone is None and (offset := value.utcoffset()) is not None:
        zone = offset.total_seconds()
    return [value.replace(tzinfo=None).isoformat(), value.fold, zone]


def _read_clock(naive: time | datetime, fold: int, zone: str | float | None) -> time | datetime:
    if zone is None:
        return naive.replace(fold=fold)
    tzinfo = ZoneInfo(zone) if isinstance(zone, str) else timezone(timedelta(seconds=zone))
    return naive.replace(fold=fold, tzinfo=tzinfo)


def _read(node: Any) -> Any:
    if type(node) in _PLAIN or type(node) is int:
        return node
    tag, *parts = node
    return _READERS[tag](*map(_read, parts))


_PLAIN = frozenset({type(None), bool, float, str})
_SCALARS: dict[type, Callable[[Any], list[object]]] = {
    int: lambda value: [hex(value)],  # Python refuses to print a very long one in decimal
    bytes: lambda value: [b64encode(value).decode()],
    Decimal: lambda value: [str(value)],
    UUID: lambda value: [str(value)],
    date: lambda value: [value.isoformat()],
    time: _write_clock,
    datetime: _write_clock,
    timedelta: lambda value: [value.days, value.seconds, value.microseconds],
}
_READERS: dict[str, Callable[..., object]] = {
    "list": lambda *items: list(items),
    "tuple": lambda *items: items,
    "set": lambda *items: set(items),
    "dict": lambda *items: dict(zip(items[::2], items[1::2], strict=True)),
    "int": lambda text: int(text, 16),
    "bytes": lambda text: b64decode(text, validate=True),
    "decimal": Decimal,
    "uuid": UUID,
    "date": date.fromisoformat,
    "time": lambda text, *rest: _read_clock(time.fromisoformat(text), *rest),
    "datetime": lambda text, *rest: _read_clock(datetime.fromisoformat(text), *rest),
    "timedelta": timedelta,
}
