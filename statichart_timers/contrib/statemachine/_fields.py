"""The values that SCXML's system variables are made of."""

from collections.abc import Iterator, Mapping
from typing import Any

SCXML_PROCESSOR = "http://www.w3.org/TR/scxml/#SCXMLEventProcessor"


class Fields:
    """Reads as an ECMAScript object does: `data.total` or `data["total"]`, and `None` if missing.

    It is no dict, since a field may be called `items` or `values`.
    """

    _values: dict[str, Any]

    def __init__(self, values: Mapping[str, Any]) -> None:
        vars(self)["_values"] = dict(values)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name == "_values":  # `copy` and `pickle` ask for such names
            raise AttributeError(name)
        return self._values.get(name)

    def __setattr__(self, name: str, value: Any) -> None:
        self._values[name] = value

    __setitem__ = __setattr__

    def __getitem__(self, name: str) -> Any:
        return self._values.get(name)

    def get(self, name: str, default: Any = None) -> Any:
        return self._values.get(name, default)

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __eq__(self, other: object) -> bool:
        return self._values == (other._values if isinstance(other, Fields) else other)

    __hash__ = None  # type: ignore[assignment]

    def __repr__(self) -> str:
        return f"Fields({self._values!r})"


class _OriginType(str):
    """The standard has two names for its event processor, and charts compare with either."""

    __slots__ = ()
    __hash__ = str.__hash__

    def __eq__(self, other: object) -> bool:
        return other is self or other in ("scxml", SCXML_PROCESSOR)

    def __ne__(self, other: object) -> bool:
        return not self == other


ORIGIN_TYPE = _OriginType("scxml")
