"""The library's `<send>`, with its delay read and its id made up here."""

import ast
from copy import copy
from dataclasses import replace
from typing import Any

from statemachine.io import actions
from statemachine.io.model import SendAction
from statemachine.io.scxml import reader

from .._delays import written_delay
from .._errors import ChartError
from ._document import Element
from ._evaluator import Content, Evaluator, as_python


def compile_send(element: Element, evaluator: Evaluator) -> Content:
    action = reader.parse_send(element)
    where = f"<send> of {action.event or action.eventexpr!r}"
    delay = _delay(action, where, evaluator)
    if delay and (target := action.target or element.get("targetexpr")):
        raise ChartError(
            f"{where} has a delay and the target {target!r}, and a timer goes only to its own "
            "machine. Drop the target, and pass the event on when it arrives."
        )
    # The library would drop a `<param location>` and a `<content expr>`.
    params = [replace(param, expr=param.expr or param.location) for param in action.params]
    for param in params:
        evaluator.compile_value(param.expr or "")  # refuse a bad one now, not when it is sent
    content = element.find("content[@expr]")
    content_value = None if content is None else evaluator.compile_value(content.get("expr"))
    event = action.event and action.event.strip()
    plain = replace(action, event=event, params=params, delay=None, delayexpr=None, idlocation=None)

    def send(*args: Any, **kwargs: Any) -> None:
        machine, send_id = kwargs["machine"], action.id
        if action.idlocation and not send_id:
            actions._ensure_writable_target(action.idlocation, "<send> 'idlocation'")
            machine._engine.progress.ids += 1
            send_id = f"_id.{machine._engine.progress.ids}"
            setattr(machine.model, action.idlocation, send_id)
        settled = replace(plain, id=send_id, delay=f"{delay(**kwargs)}ms" if delay else None)
        reads_content: Any = evaluator
        if content_value:
            settled.content, reads_content = "expr", copy(evaluator)
            reads_content.eval_literal = lambda _: content_value(**kwargs)
        actions.create_send_action_callable(settled, reads_content)(*args, **kwargs)

    return send


def _delay(action: SendAction, where: str, evaluator: Evaluator) -> Content | None:
    """What works out the delay in milliseconds. One that is written out is read at once."""
    written: object = action.delay
    if written is None and action.delayexpr is not None:
        expression = ast.parse(as_python(action.delayexpr), mode="eval").body
        if not isinstance(expression, ast.Constant):
            evaluate = evaluator.compile_value(action.delayexpr)
            return lambda **kwargs: written_delay(evaluate(**kwargs), where)
        written = expression.value
    if written is None:
        return None
    milliseconds = written_delay(written, where)
    return lambda **_: milliseconds
