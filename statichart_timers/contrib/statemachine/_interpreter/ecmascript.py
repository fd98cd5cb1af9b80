"""The ECMAScript datamodel (appendix B.2), in QuickJS. `ecmascript.js` is its other half.

The engine has no files, no network and no way to call Python. Values cross as JSON, in which an
array starts with a tag: `list`, `dict`, `same`, `date`, `number`, or the tag of a `Native`.
"""

import json
import math
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from copy import deepcopy
from dataclasses import asdict, dataclass
from datetime import UTC, date, datetime, timedelta
from datetime import time as time_of_day
from decimal import Decimal
from functools import lru_cache
from pathlib import Path
from typing import Any
from uuid import UUID

import quickjs

from statichart_timers import Failure

from .._errors import ChartError, ContentError
from .chart import NO_VALUE, Expr
from .datamodel import SCXML_PROCESSOR, Datamodel
from .machine import Event
from .python import ORIGIN_TYPE, Fields

#: For all the expressions and scripts of one step.
MOST_SECONDS = 2.0
MOST_MEGABYTES = 64

_RUNTIME = Path(__file__).with_suffix(".js").read_text("utf-8")
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)
_CONTAINERS = ("map", "set", "instance")
_MAKES_FUNCTION = re.compile(r"function|class|=>|\)\s*\{")


@dataclass(eq=False)
class Native:
    """A value that only ECMAScript has. The tags and their items are a stored format."""

    tag: str
    items: list[Any]

    def __post_init__(self) -> None:
        is_flat = all(isinstance(each, str | int | None) for each in self.items)
        if not (isinstance(self.items, list) and (is_flat or self.tag in _CONTAINERS)):
            raise TypeError(f"A {self.tag} cannot hold such items.")

    def readable(self) -> Any:
        """The nearest Python value."""
        match self.tag, self.items:
            case "undefined", _:
                return None
            case "bigint", [digits]:
                return int(digits, 0)
            case "instance", [_, fields]:
                return fields
            case "set" | "map", items:
                return items
        return f"{self.tag} {self.items}"


_UNDEFINED = Native("undefined", [])


class EcmascriptDatamodel(Datamodel):
    def attach(self, interpreter: Any) -> None:
        super().attach(interpreter)
        self._context = _new_context()
        self._runtime = self._context.eval(_RUNTIME)
        self._seen_event: Event | None = None
        self._seen_states: tuple[Any, ...] = ()
        #: The stored variables that ECMAScript has no exact form for, such as a `Decimal`.
        self._inexact: dict[str, Any] = {}
        self.begin_step()
        location = {"location": interpreter.address}
        processors = dict.fromkeys((SCXML_PROCESSOR, "scxml"), location)
        self._call("begin", interpreter.scope, interpreter.chart.name, processors)

    def begin_step(self) -> None:
        self._seconds_left = MOST_SECONDS

    def is_true(self, cond: Expr) -> bool:
        return bool(self._call("isTrue", cond))

    def value(self, source: Any) -> Any:
        if not isinstance(source, Expr):
            return deepcopy(source)
        return None if source is NO_VALUE else self._read(self._call("value", source))

    def describe(self, expr: Expr) -> str:
        return repr(self._call("describe", expr))

    def declare(self, name: str, source: Any) -> None:
        self._call("declare", name, _source(source))

    def assign(self, location: str, source: Any) -> None:
        self._call("assign", location, _source(source))

    def foreach(self, array: Expr, item: str, index: str | None) -> Iterator[None]:
        loop, length = self._call("foreach", array, item, index)
        for position in range(length):
            self._call("next", loop, position)
            yield

    def run_script(self, script: str) -> None:
        self._call("run", script)

    def run_global_script(self, script: str) -> None:
        self._call("runGlobal", *_global_script(script))

    def finish_set_up(self) -> None:
        self._call("noteFunctions")

    def lacks(self, name: str) -> bool:
        return bool(self._call("lacks", name))

    def variables(self) -> dict[str, Any]:
        try:
            variables: dict[str, Any] = self._read(self._call("variables"))
        except ContentError as error:
            raise ChartError(f"{self._interpreter.scope!r} cannot be stored: {error}") from None
        for name, stored in self._inexact.items():
            if name in variables and _Writer()(variables[name]) == _Writer()(stored):
                variables[name] = stored
        return variables

    def restore(self, variables: Mapping[str, Any]) -> None:
        """Functions cannot be stored. So set the chart up again, and then put the values back."""
        chart = self._interpreter.chart
        exprs = (item.value for item in chart.data if isinstance(item.value, Expr))
        if chart.scripts or any(map(_MAKES_FUNCTION.search, exprs)):
            for name, source, _ in chart.data:
                with suppress(ContentError):  # the first step has reported it
                    self.declare(
                        name, variables.get(name, source) if source is NO_VALUE else source
                    )
            for script in chart.scripts:
                with suppress(ContentError):
                    self.run_global_script(script)
            self.finish_set_up()
        for name, value in variables.items():
            (write := _Writer())(value)
            if write.is_inexact:
                self._inexact[name] = value
        try:
            self._call("restore", _Writer()(variables), [item.id for item in chart.data])
        except ContentError as error:
            raise ChartError(f"{self._interpreter.scope!r} cannot be restored: {error}") from None

    def _call(self, operation: str, *arguments: Any) -> Any:
        request = json.dumps([self._news(), operation, arguments])
        began = time.thread_time()
        try:
            if self._seconds_left <= 0:
                raise quickjs.JSException("interrupted")
            self._context.set_time_limit(self._seconds_left)
            outcome, result = json.loads(self._runtime(request))
        except (quickjs.JSException, MemoryError, TypeError, ValueError) as error:
            outcome, result = "limit", str(error)
        self._seconds_left -= time.thread_time() - began
        if outcome == "limit":
            text = " ".join(str(arguments[0]).split())[:80] if arguments else "its variables"
            raise ChartError(
                f"The chart of {self._interpreter.scope!r} was stopped at {text!r}, which "
                f"{_limit_in(result)}."
            )
        if outcome == "error":
            raise ContentError(result)
        return result

    def _news(self) -> dict[str, Any]:
        """The time, and what else has changed outside the engine since the last call."""
        news: dict[str, Any] = {"now": round(time.time() * 1000), "seconds": self._seconds_left}
        if self.event and self.event is not self._seen_event:
            news["event"], self._seen_event = _Writer()(_system_event(self.event)), self.event
        if (states := tuple(self._interpreter.configuration)) != self._seen_states:
            left = set(self._seen_states).symmetric_difference(states)
            news["changed"], self._seen_states = [state.id for state in left], states
        return news

    def _read(self, node: Any) -> Any:
        try:
            return _read(node, [])
        except (ValueError, LookupError, TypeError, OverflowError) as error:
            raise ContentError(f"a value cannot leave ECMAScript: {error}") from None


def syntax_error(text: str, *, is_script: bool) -> str | None:
    """Why the text is not ECMAScript. None of it runs."""
    source = f"throw 0;{text}" if is_script else f"throw 0;({text.rstrip().rstrip(';')}\n)"
    try:
        _new_context().eval(source)
    except quickjs.JSException as error:
        if (message := str(error).partition("\n")[0]) != "0":
            return message.removeprefix("SyntaxError: ")
    return None


def _new_context() -> Any:
    context = quickjs.Context()
    context.set_memory_limit(MOST_MEGABYTES * 2**20)
    context.set_time_limit(MOST_SECONDS)
    return context


def _limit_in(message: str) -> str:
    if "interrupted" in message:
        return f"took its step past the limit of {MOST_SECONDS:g} s. Look for an endless loop"
    if "stack" in message:
        return "nests its calls too deeply. Look for an endless recursion"
    return f"needs more than the limit of {MOST_MEGABYTES} MiB of memory"


@lru_cache(maxsize=256)
def _global_script(script: str) -> tuple[str, list[str], list[str]]:
    """The script, the names that it declares with `let`, `const` or `class`, and the constants.

    Such names cannot be listed. But in a script that has stopped before its first line, they are
    the ones that `typeof` fails on. `const` becomes `let`, so that a stored value can be put back.
    """
    context = _new_context()
    with suppress(quickjs.JSException):
        context.eval(f"throw 0;{script}")
    words = json.dumps(sorted(set(re.findall(r"(?:[^\W\d]|\$)[\w$]*", script))))
    fails = "try { (0, eval)(`typeof ${n}`) } catch (e) { return e instanceof ReferenceError }"
    names = json.loads(context.eval(f"JSON.stringify({words}.filter(n => {{ {fails} }}))"))
    constants = [name for name in re.findall(r"\bconst\s+([\w$]+)", script) if name in names]
    declares = "|".join([r"\s*[\[{]", *(rf"\s+{re.escape(name)}(?![\w$])" for name in constants)])
    return re.sub(rf"\bconst(?={declares})", "let", script), names, constants


def _source(source: Any) -> dict[str, Any]:
    if source is NO_VALUE:
        source = _UNDEFINED
    return {"expr": source} if isinstance(source, Expr) else {"value": _Writer()(source)}


def _system_event(event: Event) -> dict[str, Any]:
    fields = {
        "name": event.name,
        "type": event.type,
        "sendid": event.send_id,
        "origin": event.origin,
        "origintype": SCXML_PROCESSOR if event.type == "external" else None,
        "invokeid": event.invoke_id,
        "data": event.data,
    }
    return {name: _UNDEFINED if value is None else value for name, value in fields.items()}


class _Writer:
    """From Python to ECMAScript."""

    def __init__(self) -> None:
        self._met: dict[int, tuple[int, object]] = {}
        self.is_inexact = False

    def __call__(self, value: Any, depth: int = 0) -> Any:
        if value is None or isinstance(value, str | bool):
            return SCXML_PROCESSOR if value is ORIGIN_TYPE else value
        if isinstance(value, int):
            self.is_inexact |= abs(value) > 2**53
            return value if abs(value) <= 2**53 else ["bigint", hex(value)]
        if isinstance(value, float):
            return value if math.isfinite(value) else ["number", json.dumps(value)]
        if isinstance(value, Native) and value.tag not in _CONTAINERS:
            return [value.tag, *value.items]
        if not isinstance(value, Native | list | Mapping | tuple | set | Fields):
            self.is_inexact = True
            return self(_nearest(value), depth)
        shared = value.items if isinstance(value, Native) else value
        if id(shared) in self._met:
            return ["same", self._met[id(shared)][0]]
        if depth > 100:
            raise ChartError("A value for ECMAScript is more than 100 levels deep.")
        self._met[id(shared)] = len(self._met), shared
        if isinstance(value, Mapping | Fields):
            self.is_inexact |= not all(isinstance(key, str) for key in value)
            return ["dict", *([str(key), self(value[key], depth + 1)] for key in value)]
        self.is_inexact |= isinstance(value, tuple | set)
        tag = value.tag if isinstance(value, Native) else "list"
        return [tag, *(self(item, depth + 1) for item in shared)]


def _nearest(value: Any) -> Any:
    match value:
        case datetime():
            return Native("date", [(value.astimezone(UTC) - _EPOCH) // _MILLISECOND])
        case date() | time_of_day() | UUID():
            return str(value)
        case Decimal():
            return math.nan if value.is_nan() else float(value)
        case timedelta():
            return value / _MILLISECOND
        case Failure():
            return asdict(value)
        case Exception():
            return Failure(type(value).__name__, str(value), 1)
    return Native("symbol", [f"Python {type(value).__name__}"])  # it may be meant for a callback


def _read(node: Any, met: list[Any]) -> Any:
    """From ECMAScript to Python."""
    if not isinstance(node, list):
        return node
    match node:
        case "same", number:
            return met[number]
        case "number", text:
            return float(text)
        case "date", int(milliseconds):
            return _EPOCH + milliseconds * _MILLISECOND
        case "integer", digits:
            return int(digits, 0)
        case "dict", *pairs:
            fields: dict[str, Any] = {}
            met.append(fields)
            fields.update((key, _read(item, met)) for key, item in pairs)
            return fields
        case ("list" | "map" | "set" | "instance") as tag, *items:
            built: list[Any] = []
            met.append(value := built if tag == "list" else Native(tag, built))
            built.extend(_read(item, met) for item in items)
            return value
    return Native(node[0], node[1:])
