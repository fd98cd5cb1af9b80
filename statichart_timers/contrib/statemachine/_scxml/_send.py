"""`<send>`, by section 6.2 of the standard."""

import ast
from typing import Any

from statemachine.event import BoundEvent

from .._delays import written_delay
from .._errors import ChartError, ContentError
from .._fields import ORIGIN_TYPE
from .._invoking import Arrival
from ._document import Element
from ._evaluator import Content, Evaluator, as_python
from ._values import attribute, inner_xml, named_values, writer

INTERNAL = ("#_internal", "internal")


class Send:
    def __init__(self, element: Element, evaluator: Evaluator) -> None:
        if not (name := element.get("event") or element.get("eventexpr")):
            raise ChartError("<send> must have an 'event' or `eventexpr` attribute.")
        self._where = f"<send> of {name!r}"
        self._event = attribute(element, "event", evaluator)
        self._target = attribute(element, "target", evaluator)
        self._type = attribute(element, "type", evaluator)
        self._delay = _delay(element, self._where, evaluator)
        if self._delay and (target := element.get("target", "").strip()) in INTERNAL:
            raise ChartError(
                f"{self._where} has a delay and the target {target!r}, whose events are taken "
                "within the step. Drop the target."
            )
        self._id = element.get("id") or None
        location = element.get("idlocation")
        self._write_id = location and writer(location, evaluator, declares=True)
        self._values = named_values(element, evaluator)
        self._content = _content(element.find("content"), evaluator)

    def __call__(self, *_: Any, **kwargs: Any) -> None:
        engine, send_id = kwargs["machine"]._engine, self._id
        try:
            if self._write_id and not send_id:
                engine.progress.ids += 1
                send_id = f"_id.{engine.progress.ids}"
                self._write_id(send_id, kwargs)
            target, arrival = self._evaluate(send_id, kwargs)
        except ChartError:
            raise
        except Exception as error:
            raise ContentError(f"{self._where}: {error}", send_id) from error
        engine.dispatch(target, arrival)

    def _evaluate(self, send_id: str | None, kwargs: dict[str, Any]) -> tuple[str | None, Arrival]:
        machine = kwargs["machine"]
        if (kind := self._type(**kwargs)) and kind != ORIGIN_TYPE:
            raise ValueError(f"the type {kind!r} is not supported.")
        target = self._target(**kwargs) or None
        is_internal = target in INTERNAL
        if is_internal or target == machine._engine.address:
            target = None
        if target is not None and not (isinstance(target, str) and target.startswith("#_")):
            raise ValueError(f"{target!r} is no target. Give '#_parent' or '#_<invokeid>'.")
        if not (name := self._event(**kwargs)) or not isinstance(name, str):
            raise ValueError(f"{name!r} is not the name of an event.")
        delay = self._delay(**kwargs) if self._delay else 0
        return target, Arrival(
            machine,
            BoundEvent(id=name, delay=delay, internal=is_internal, _sm=machine),
            send_id,
            args=(self._content(**kwargs),) if self._content else (),
            kwargs=self._values(**kwargs),
            origin=None if is_internal else machine._engine.address,
        )


def _content(element: Element | None, evaluator: Evaluator) -> Content | None:
    if element is None:
        return None
    if expression := element.get("expr"):
        return evaluator.compile_value(expression)
    if xml := inner_xml(element):
        return lambda **_: xml
    text = " ".join((element.text or "").split())
    return (lambda **_: evaluator.eval_literal(text)) if text else None


def _delay(element: Element, where: str, evaluator: Evaluator) -> Content | None:
    """What works out the delay in milliseconds. One that is written out is read at once."""
    written: object = element.get("delay")
    if written is None and (source := element.get("delayexpr")) is not None:
        expression = ast.parse(as_python(source), mode="eval").body
        if not isinstance(expression, ast.Constant):
            evaluate = evaluator.compile_value(source)
            return lambda **kwargs: written_delay(evaluate(**kwargs), where)
        written = expression.value
    if written is None:
        return None
    milliseconds = written_delay(written, where)
    return lambda **_: milliseconds
