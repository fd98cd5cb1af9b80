"""Executable content (section 4), `<send>` (6.2) and `<invoke>` (6.4).

Each element is a function of the interpreter, whose other arguments the reader fills in.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from statichart_timers import InvalidTimer, parse_duration

from .._errors import CannotInvoke, ChartError, ContentError
from .chart import NO_VALUE, Block, Expr
from .datamodel import SCXML_PROCESSOR
from .machine import Document, Entry, Event, Invocation, Start
from .step import Interpreter, logger

INTERNAL = "#_internal"
SCXML_TYPES = (None, "scxml", "http://www.w3.org/TR/scxml/", "http://www.w3.org/TR/scxml")

#: The names and the expressions of `namelist` and `<param>`.
Params = Sequence[tuple[str, Expr]]


def raise_(interpreter: Interpreter, *, event: str) -> None:
    interpreter.send(Event(event, type="internal"))


def log(interpreter: Interpreter, *, label: str, expr: Expr) -> None:
    value = interpreter.datamodel.describe(expr) if expr else ""
    logger.info("The chart of %r logs %r: %s", interpreter.scope, label, value)


def assign(interpreter: Interpreter, *, location: str, source: Any) -> None:
    interpreter.datamodel.assign(location, source)


def script(interpreter: Interpreter, *, text: str) -> None:
    interpreter.datamodel.run_script(text)


def cancel(interpreter: Interpreter, *, send_id: str) -> None:
    interpreter.cancel(interpreter.datamodel.value(send_id))


def if_(interpreter: Interpreter, *, branches: Sequence[tuple[Expr | None, Block]]) -> None:
    for cond, block in branches:
        if interpreter.condition_match(cond):
            for element in block:
                element(interpreter)
            return


def foreach(
    interpreter: Interpreter, *, array: Expr, item: str, index: str | None, block: Block
) -> None:
    for _ in interpreter.datamodel.foreach(array, item, index):
        for element in block:
            element(interpreter)


def donedata(interpreter: Interpreter, *, params: Params, content: Any) -> Any:
    return _values(interpreter, params) if params else interpreter.datamodel.value(content)


def copy_back(interpreter: Interpreter, *, locations: Sequence[tuple[str, str]]) -> None:
    """An empty `<finalize>` puts what the child sends where the values of those names came from."""
    event = interpreter.datamodel.event
    for name, location in locations:
        if event and isinstance(event.data, dict) and name in event.data:
            interpreter.datamodel.assign(location, event.data[name])


@dataclass(frozen=True, kw_only=True)
class SendElement:
    """An attribute is an `Expr` if the file has its `expr` form."""

    event: str
    target: str | None
    type: str | None
    #: Milliseconds, or an expression for a duration.
    delay: int | Expr
    id: str | None
    idlocation: str | None
    params: Params
    content: Any

    def __call__(self, interpreter: Interpreter) -> None:
        send_id = self.id
        try:
            if self.idlocation and not send_id:
                interpreter.machine.ids += 1
                send_id = f"_id.{interpreter.machine.ids}"
                _write_id(interpreter, self.idlocation, send_id)
            event, target, delay_ms = self._evaluate(interpreter, send_id)
        except interpreter.fatal:
            raise
        except Exception as error:
            raise ContentError(f"<send> of {self.event!r}: {error}", send_id) from error
        interpreter.send(event, target, delay_ms)

    def _evaluate(
        self, interpreter: Interpreter, send_id: str | None
    ) -> tuple[Event, str | None, int]:
        value = interpreter.datamodel.value
        if (kind := value(self.type)) and kind not in ("scxml", SCXML_PROCESSOR):
            raise ValueError(f"the type {kind!r} is not supported.")
        target = value(self.target) or None
        if target is not None and not (isinstance(target, str) and target.startswith("#_")):
            raise ValueError(f"{target!r} is no target. Give '#_parent' or '#_<invokeid>'.")
        if not (name := value(self.event)) or not isinstance(name, str):
            raise ValueError(f"{name!r} is not the name of an event.")
        delay = self.delay
        if isinstance(delay, Expr):
            delay = written_delay(value(delay), f"<send> of {self.event!r}")
        args = () if self.content is NO_VALUE else (value(self.content),)
        event = Event(name, args, _values(interpreter, self.params), send_id=send_id)
        if target != INTERNAL:
            event.origin = interpreter.address
        elif delay:
            raise ValueError(f"an event for {INTERNAL!r} cannot have a delay.")
        else:
            event.type = "internal"
        return event, None if target in (INTERNAL, interpreter.address) else target, delay


@dataclass(frozen=True, kw_only=True)
class InvokeElement:
    type: str | None
    src: str | None
    id: str | None
    idlocation: str | None
    params: Params
    content: Any
    #: Takes a `src` and a chart as text, one of which is `None`. It raises `ChartError` unless
    #: that chart can be loaded.
    find_child: Callable[[str | None, str | None], Document]

    def __call__(self, interpreter: Interpreter, invocation: Invocation) -> Start:
        value, where = interpreter.datamodel.value, f"<invoke> in {invocation.state!r}"
        try:
            if self.id:
                invocation.id = self.id
            elif self.idlocation:
                _write_id(interpreter, self.idlocation, invocation.id)
            kind, src, content = value(self.type), value(self.src), value(self.content)
            values = _values(interpreter, self.params)
        except interpreter.fatal:
            raise
        except Exception as error:
            raise ContentError(f"{where}: {error}") from error
        if kind == "python":
            return Start(invocation, Entry(str(src)), values, content)
        if kind not in SCXML_TYPES:
            raise CannotInvoke(f"{where} has the unknown type {kind!r}.")
        if src is None and not (content and isinstance(content, str)):
            raise CannotInvoke(f"{where} needs a src or a chart, and has {content!r}.")
        try:
            child = (
                self.find_child(None, content) if src is None else self.find_child(str(src), None)
            )
        except ChartError as error:
            raise CannotInvoke(f"{where}: {error}") from None
        return Start(invocation, child, values)


def _values(interpreter: Interpreter, params: Params) -> dict[str, Any]:
    return {name: interpreter.datamodel.value(expr) for name, expr in params}


def _write_id(interpreter: Interpreter, location: str, new_id: str) -> None:
    datamodel = interpreter.datamodel
    is_new = location.isidentifier() and datamodel.lacks(location)
    (datamodel.declare if is_new else datamodel.assign)(location, new_id)


def written_delay(value: Any, where: str) -> int:
    """Milliseconds, from text such as `"5m"` or a `timedelta`. A bare number is refused."""
    try:
        duration = parse_duration(value, field="its delay")
    except InvalidTimer as error:
        raise ChartError(f"{where}: {error}") from None
    return -(-duration // timedelta(milliseconds=1))


def python_delay(value: Any, event: str) -> int:
    """The same, except that a number is milliseconds, as in python-statemachine."""
    where = f"Event {str(event)!r}"
    if not isinstance(value, int | float):
        return written_delay(value, where)
    if not 0 <= value < math.inf:
        raise ChartError(f"{where}: its delay cannot be {value}: it must be from 0 to 100 years.")
    return math.ceil(round(value, 6))  # as a float, 1.1 * 1000 is slightly more than 1100
