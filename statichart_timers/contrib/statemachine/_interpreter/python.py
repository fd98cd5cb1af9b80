"""The Python datamodel. Unless a chart is trusted, it has python-statemachine's safe subset."""

import ast
import re
from collections.abc import Callable, Iterator, Mapping
from copy import deepcopy
from functools import lru_cache
from types import ModuleType
from typing import Any

from statemachine.spec_parser import parse_expr

from .._errors import ContentError
from .chart import NO_VALUE, Expr
from .datamodel import SCXML_PROCESSOR, Datamodel
from .machine import Event

_STRING = re.compile(r"""('(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*")""")
_SPELLINGS = {"true": "True", "false": "False", "null": "None", "===": "==", "!==": "!="}
_SPELLINGS |= {"&&": " and ", "||": " or "}
_SPELLINGS |= {"&lt;": "<", "&gt;": ">", "&amp;&amp;": " and "}  # escaped twice, or in CDATA
_SPELLING = re.compile(r"(?<![\w.])(?:true|false|null)\b|[=!]==|&&|\|\||&[lg]t;|&amp;&amp;")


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

    def __deepcopy__(self, memo: object) -> "_OriginType":
        return self


ORIGIN_TYPE = _OriginType("scxml")


class PythonDatamodel(Datamodel):
    def __init__(self, row: object) -> None:
        self._row = row
        self.values: dict[str, Any] = {}

    def is_true(self, cond: Expr) -> bool:
        return bool(self._evaluate(cond))

    def value(self, source: Any) -> Any:
        value = self._evaluate(source)
        return deepcopy(value) if isinstance(value, list | dict | set | tuple | Fields) else value

    def describe(self, expr: Expr) -> str:
        return repr(self._evaluate(expr))

    def declare(self, name: str, source: Any) -> None:
        self.values[_writable(name)] = None
        self.values[name] = self._evaluate(source)

    def assign(self, location: str, source: Any) -> None:
        value, node = self._evaluate(source), ast.parse(location, mode="eval").body
        if isinstance(node, ast.Name):
            if _writable(node.id) not in self.values:
                raise ContentError(f"{location!r} cannot be assigned, since no <data> declares it.")
            self.values[node.id] = value
        elif isinstance(node, ast.Subscript | ast.Attribute) and location.lstrip("( ")[0] != "_":
            holder = self._evaluate(Expr(ast.unparse(node.value)))
            if isinstance(node, ast.Subscript) and isinstance(holder, list | dict | Fields):
                holder[self._evaluate(Expr(ast.unparse(node.slice)))] = value
            elif isinstance(node, ast.Attribute) and not isinstance(holder, type | ModuleType):
                getattr(holder, _writable(node.attr))  # it has to be there
                setattr(holder, node.attr, value)
            else:
                raise ContentError(f"{location!r} is no item of a list or a dict.")
        else:
            raise ContentError(f"{location!r} is nothing that a chart may assign to.")

    def foreach(self, array: Expr, item: str, index: str | None) -> Iterator[None]:
        items, names = list(self._evaluate(array)), [_writable(item), index and _writable(index)]
        for position, each in enumerate(items):
            self.values.update((n, v) for n, v in zip(names, (each, position), strict=True) if n)
            yield

    def run_script(self, script: str) -> None:
        system = {**self._system_variables(), "In": self._interpreter.is_in}
        namespace = self.values | system  # as locals, they would be hidden from a comprehension
        exec(script, namespace)
        for name, value in system.items():
            if namespace.pop(name, None) is not value:
                raise ContentError(f"The <script> assigns to {name!r}, which is read-only.")
        del namespace["__builtins__"]
        self.values.update(namespace)

    def lacks(self, name: str) -> bool:
        return name not in self.values and _is_writable(name)

    def variables(self) -> dict[str, Any]:
        return self.values

    def restore(self, variables: Mapping[str, Any]) -> None:
        self.values.update(variables)

    def _evaluate(self, source: Any) -> Any:
        if not isinstance(source, Expr):
            return deepcopy(source)
        if source is NO_VALUE:
            return None
        if not self._interpreter.chart.is_trusted:
            return safe_expression(source)(machine=self._interpreter, read=self._read)
        names = {**self._arguments(), **self.values, **self._system_variables()}
        return eval(_compiled(source), names | {"In": self._interpreter.is_in})

    def _read(self, name: str) -> Any:
        own = self._system_variables() if name.startswith("_") else self.values
        names = own if name in own else self._arguments()
        if name not in names:
            raise NameError(f"name {name!r} is not defined")
        return names[name]

    def _arguments(self) -> Mapping[str, Any]:
        """An event's keyword can be read by its name, unless a variable has that name."""
        return self.event.kwargs if self.event else {}

    def _system_variables(self) -> dict[str, Any]:
        """Section 5.10."""
        interpreter = self._interpreter
        location = {"location": interpreter.address}
        processors = {name: Fields(location) for name in (SCXML_PROCESSOR, "scxml")}
        variables = {
            "_event": self.event and _system_event(self.event),
            "_ioprocessors": Fields(processors),
            "_name": interpreter.chart.name,
            "_sessionid": interpreter.scope,
        }
        # From the row, an expression could read its way through the whole database.
        return variables | {"_row": self._row} if interpreter.chart.is_trusted else variables


def as_python(expression: str) -> str:
    """Rewrite the ECMAScript spellings that mean the same in Python."""
    parts = _STRING.split(expression.strip())
    parts[::2] = [_SPELLING.sub(lambda match: _SPELLINGS[match[0]], code) for code in parts[::2]]
    return "".join(parts)


@lru_cache(maxsize=4096)
def safe_expression(expression: str) -> Callable[..., Any]:
    return parse_expr(as_python(expression), _variable)


def _variable(name: str) -> Callable[..., Any]:
    return lambda read, **_: read(name)


@lru_cache(maxsize=4096)
def _compiled(expression: str) -> Any:
    return compile(as_python(expression), "<expression>", "eval")


def _is_writable(name: str) -> bool:
    return name.isidentifier() and not name.startswith("_")


def _writable(name: str) -> str:
    if not _is_writable(name):
        raise ContentError(f"{name!r} is no Python name, or starts with '_' and is read-only.")
    return name


def _system_event(event: Event) -> Fields:
    data = event.data
    return Fields(
        {
            "name": event.name,
            "type": event.type,
            "sendid": event.send_id,
            "origin": event.origin or "",
            "origintype": ORIGIN_TYPE if event.type == "external" else "",
            "invokeid": event.invoke_id or "",
            "data": Fields(data) if event.kwargs and isinstance(data, dict) else data,
        }
    )
