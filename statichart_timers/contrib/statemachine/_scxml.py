"""An SCXML file as a chart class that many machines can share.

The library's own loader changes the working directory, reads only seconds and milliseconds, and
keeps the datamodel's set-up and the session's variables on the class. So its parts are put
together here instead.
"""

import ast
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any
from urllib.parse import urlparse
from xml.etree.ElementTree import Element, tostring

from lxml import etree
from statemachine import StateChart
from statemachine.exceptions import InvalidDefinition
from statemachine.io import actions
from statemachine.io.evaluators import evaluator_for
from statemachine.io.interpreter import Interpreter
from statemachine.io.model import DataModel, ExecutableContent, ScriptAction, SendAction
from statemachine.io.scxml import reader
from statemachine.io.system_variables import EventDataWrapper, IOProcessor

from ._delays import written_delay
from ._errors import ChartError

Content = Callable[..., Any]

_NAMESPACE = "{http://www.w3.org/2005/07/scxml}"
_HOLDS_DATA = {"assign", "content", "data"}


def load_scxml(path: Path, trusted: bool) -> type[StateChart[Any]]:
    try:
        return _compile(path.read_bytes(), path, trusted)
    except KeyError as error:
        problem = f"it lacks the state or the attribute {error}."
    except (OSError, SyntaxError, LookupError, ValueError, InvalidDefinition, ChartError) as error:
        # The library follows its reason with a dump of the whole chart.
        cause = error.__cause__
        problem = f"it has no state {cause}." if isinstance(cause, KeyError) else str(error)
        problem = problem.partition(" from definition:")[0]
    raise ChartError(f"The chart {str(path)!r} cannot be loaded: {problem}")


@lru_cache(maxsize=128)
def _compile(source: bytes, path: Path, trusted: bool) -> type[StateChart[Any]]:
    # lxml honours a BOM and any declared encoding; Python's own parser knows too few.
    document = etree.fromstring(source, etree.XMLParser(resolve_entities=False)).getroottree()
    root = reader._fromstring_no_dtd(etree.tostring(document, encoding="unicode"))
    evaluator = _Evaluator(trusted)
    for element in list(_elements(root)):
        _refuse_unstorable(element)
        if _tag(element) == "send":
            reader.strip_namespaces(element)
            token = evaluator.adopt(_send(reader.parse_send(element), element, evaluator))
            element.clear()
            element.tag, element.text = "script", token
    definition = reader.parse_scxml(tostring(root, encoding="unicode"))
    if not definition.states:
        raise ChartError("it has no state.")
    if definition.datamodel:
        token = evaluator.adopt(_set_up(definition.datamodel, path.parent, evaluator))
        definition.datamodel = None
        for state in definition.states.values():
            state.onentry.insert(0, ExecutableContent([ScriptAction(token)]))
    interpreter = SharedInterpreter(reader=None, evaluator=evaluator)
    interpreter.process_definition(definition, location=definition.name or path.stem)
    [chart] = interpreter.scs.values()
    return chart


class SharedInterpreter(Interpreter):
    """Takes the system variables from each machine's own engine."""

    def _prepare_event(self, *args: Any, event: Any, **kwargs: Any) -> dict[str, Any]:
        machine, event_data = kwargs["machine"], kwargs["event_data"]
        engine = machine._engine
        if event and event != "__initial__":
            engine.progress.had_event = True
        current = EventDataWrapper(event_data)  # type: ignore[no-untyped-call]
        if engine.fired and engine.fired[0] is event_data.trigger_data:
            current.origin = engine.fired[1] or ""
        variables = {
            "_event": current if engine.progress.had_event else None,
            "_ioprocessors": IOProcessor(self, machine),  # type: ignore[no-untyped-call]
            "_name": machine.name,
            "_sessionid": engine.scope,
        }
        # From the row, an expression could read its way through the whole database.
        trusted = isinstance(self._evaluator, _Evaluator) and self._evaluator.trusted
        return {**variables, "_row": engine.row} if trusted else variables


class _Evaluator:
    """The library's evaluator, through which a `<script>` can stand for content of ours."""

    def __init__(self, trusted: bool) -> None:
        self.trusted = trusted
        self._library = library = evaluator_for(trusted)
        self._adopted: dict[str, Content] = {}
        self.compile_value = library.compile_value
        self.compile_bool = library.compile_bool
        self.eval_literal = library.eval_literal
        self.ensure_external_src_allowed = library.ensure_external_src_allowed

    def adopt(self, content: Content) -> str:
        """Return the text of the `<script>` that runs `content`."""
        token = f"# statichart_timers {len(self._adopted)}"
        self._adopted[token] = content
        return token

    def compile_script(self, content: str) -> Content:
        return self._adopted.get(content) or self._library.compile_script(content)


def _tag(element: Element) -> str:
    return element.tag.rpartition("}")[2]


def _elements(parent: Element) -> Iterator[Element]:
    """The chart's own elements. An editor's notes, in a namespace of their own, are dropped."""
    own = parent.tag.removesuffix(_tag(parent))
    for child in list(parent):
        if child.tag.removesuffix(_tag(child)) not in (own, "", _NAMESPACE):
            parent.remove(child)
            continue
        yield child
        if _tag(child) not in _HOLDS_DATA:
            yield from _elements(child)


def _refuse_unstorable(element: Element) -> None:
    tag = _tag(element)
    if tag == "invoke":
        raise ChartError(
            "<invoke> runs in a thread, which cannot be stored. Start the work from a callback, "
            "and send an event when it is done."
        )
    if tag in ("state", "parallel", "final") and not element.get("id"):
        raise ChartError(f"a <{tag}> has no id, and states are stored by id. Give it one.")


def _send(action: SendAction, element: Element, evaluator: _Evaluator) -> Content:
    """The library's `<send>`, with its delay read and its id made up here."""
    where = f"<send> of {action.event or action.eventexpr!r}"
    delay = _delay(action, where, evaluator)
    if delay and (target := action.target or element.get("targetexpr")):
        raise ChartError(
            f"{where} has a delay and the target {target!r}, and a timer goes only to its own "
            "machine. Drop the target, and pass the event on when it arrives."
        )
    plain = replace(action, delay=None, delayexpr=None, idlocation=None)
    for expression in filter(None, [action.eventexpr, *(param.expr for param in action.params)]):
        evaluator.compile_value(expression)  # the library would refuse it only when it is sent

    def send(*args: Any, **kwargs: Any) -> None:
        machine, send_id = kwargs["machine"], action.id
        if action.idlocation and not send_id:
            actions._ensure_writable_target(action.idlocation, "<send> 'idlocation'")
            machine._engine.progress.ids += 1
            send_id = f"_id.{machine._engine.progress.ids}"
            setattr(machine.model, action.idlocation, send_id)
        settled = replace(plain, id=send_id, delay=f"{delay(**kwargs)}ms" if delay else None)
        actions.create_send_action_callable(settled, evaluator)(*args, **kwargs)

    return send


def _delay(action: SendAction, where: str, evaluator: _Evaluator) -> Content | None:
    """What works out the delay in milliseconds. One that is written out is read at once."""
    written: object = action.delay
    if written is None and action.delayexpr is not None:
        try:
            expression = ast.parse(action.delayexpr.strip(), mode="eval").body
        except SyntaxError:
            raise ChartError(
                f"{where} has the unreadable delayexpr {action.delayexpr!r}. "
                'Write delay="5m", or an expression that gives such a text.'
            ) from None
        if not isinstance(expression, ast.Constant):
            evaluate = evaluator.compile_value(action.delayexpr)
            return lambda **kwargs: written_delay(evaluate(**kwargs), where)
        written = expression.value
    if written is None:
        return None
    milliseconds = written_delay(written, where)
    return lambda **_: milliseconds


def _set_up(datamodel: DataModel, folder: Path, evaluator: _Evaluator) -> Content:
    """What fills the datamodel of a new machine."""
    for item in datamodel.data:
        if item.src and not item.content and (url := urlparse(item.src)).scheme == "file":
            evaluator.ensure_external_src_allowed(f"<data id={item.id!r} src=...>")
            item.content = (folder / url.path).read_text(encoding="utf-8-sig")
            item.src = None
    actions.create_datamodel_action_callable(datamodel, evaluator)  # refuses a bad expression now

    def set_up(*args: Any, **kwargs: Any) -> None:
        # Each of the library's callables works only once.
        if kwargs["event"] == "__initial__" and (
            fill := actions.create_datamodel_action_callable(datamodel, evaluator)
        ):
            fill(*args, **kwargs)

    return set_up
