"""A machine's values as plain data, and back.

Plain data would turn a list that two variables share into two lists, and has no form for the
library's events. So a tuple here always starts with a tag. This is a stored format: tags may be
added, and never changed.

    ("tuple", *items)
    ("same", n)          the nth object met so far, counting the given ones, lists, sets and dicts
    ("event", name)      `_event.name`
    ("fields", dict)     `_event`, its `data`, or `_ioprocessors`
    ("origintype",)      `_event.origintype`
    ("failure", dict)    a `Failure`
    ("native", tag, list)  a value that only ECMAScript has
"""

from contextlib import suppress
from dataclasses import asdict
from typing import Any

from statemachine import Event

from statichart_timers import Failure, InvalidTimer

from ..._internals import MAX_PAYLOAD_BYTES, MAX_PAYLOAD_DEPTH, plain_value
from .._interpreter.ecmascript import Native
from .._interpreter.python import ORIGIN_TYPE, Fields

_CONTAINERS = (list, set, dict, tuple)


class Flattener:
    """Copies values. Types that it does not know are left for the encoder to refuse.

    What the encoder would find too deep or too large raises `InvalidTimer` before it is copied.
    """

    def __init__(self, *given: object) -> None:
        self._met = list(given)  # kept alive, so that no id is used twice
        self._numbers = {id(each): number for number, each in enumerate(given)}
        self._depth = self._items = 0

    def __call__(self, value: Any) -> Any:
        if type(value) in (str, int, float, bool) or value is None:
            return value
        self._items += len(value) if isinstance(value, _CONTAINERS) else 0
        if self._items > MAX_PAYLOAD_BYTES // 2:  # each takes two bytes at least
            raise InvalidTimer(
                "data would take more than 1 MiB when encoded. Store it elsewhere and pass its key."
            )
        if self._depth > MAX_PAYLOAD_DEPTH:
            raise InvalidTimer(f"data is more than {MAX_PAYLOAD_DEPTH} levels deep.")
        self._depth += 1
        try:
            return self._flatten(value)
        finally:
            self._depth -= 1

    def _flatten(self, value: Any) -> Any:
        if id(value) in self._numbers:
            return "same", self._numbers[id(value)]
        original = value
        if isinstance(value, _CONTAINERS) and type(value) not in _CONTAINERS:
            # The encoder would convert an OrderedDict or a namedtuple too, but with no tags in it.
            with suppress(InvalidTimer):
                value = plain_value("", value)
        kind = type(value)
        if kind in (list, set, dict):
            self._numbers[id(original)] = len(self._met)
            self._met.append(original)
            if kind is dict:
                return {self(key): self(item) for key, item in value.items()}
            return kind(map(self, value))
        if kind is tuple:
            return "tuple", *map(self, value)
        if kind is Fields:
            return "fields", self({name: _storable(value[name]) for name in value})
        if kind is Failure:
            return "failure", self(asdict(value))
        if kind is Native:
            return "native", value.tag, self(value.items)
        if value is ORIGIN_TYPE:
            return ("origintype",)
        if isinstance(value, Event):
            return "event", str(value)
        return value


def _storable(field: Any) -> Any:
    """The `_event` of an `error.execution` holds an exception."""
    return Failure(type(field).__name__, str(field), 1) if isinstance(field, Exception) else field


class Rebuilder:
    """Undoes a `Flattener`, when it is called with the same values in the same order.

    With `readable`, a value of ECMAScript's becomes the nearest one of Python's.
    """

    def __init__(self, *given: object, readable: bool = False) -> None:
        self._met, self._readable = list(given), readable

    def __call__(self, value: Any) -> Any:
        match value:
            case list() | set() | dict():
                built: Any = type(value)()
                self._met.append(built)  # before its items, which may refer to it
                if isinstance(value, dict):
                    built.update((self(key), self(item)) for key, item in value.items())
                elif isinstance(value, set):
                    built.update(map(self, value))
                else:
                    built.extend(map(self, value))
                return built
            case ("tuple", *items):
                return tuple(map(self, items))
            case ("same", number):
                return self._met[number]
            case ("fields", fields):
                return Fields(self(fields))
            case ("failure", fields):
                return Failure(**self(fields))
            case ("native", str(tag), items):
                native = Native(tag, self(items))
                return native.readable() if self._readable else native
            case ("origintype",):
                return ORIGIN_TYPE
            case ("event", name):
                return Event(id=name)
        return value
