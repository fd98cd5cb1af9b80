"""From a file to a chart class, or to a `ChartError` that says what is wrong with the file."""

from functools import lru_cache, partial
from pathlib import Path
from typing import NoReturn
from urllib.parse import urlparse

from lxml import etree
from statemachine.exceptions import InvalidDefinition
from statemachine.io.scxml import reader

from .._errors import ChartError
from ._chart import ScxmlChart, build_chart
from ._datamodel import Datamodel
from ._document import STATE_TAGS, Element, InlineChart, at_line_of, elements, read_document
from ._ecmascript import ExpressionChecker
from ._evaluator import Content, Evaluator
from ._invoke import Invoke
from ._send import Send
from ._values import compile_array, compile_assign, compile_donedata


def load_scxml(chart: Path | InlineChart, trusted: bool) -> type[ScxmlChart]:
    try:
        if isinstance(chart, InlineChart):
            return _compile(chart.source.strip().encode(), chart.path, trusted, is_inline=True)
        return _compile(chart.read_bytes(), chart, trusted)
    except KeyError as error:
        problem = f"an element lacks the attribute {error}."
    except (OSError, SyntaxError, LookupError, ValueError, InvalidDefinition, ChartError) as error:
        problem = str(error).replace("Pass trusted=True", "Set chart_trusted = True")
    which = "in <content>" if isinstance(chart, InlineChart) else repr(str(chart))
    raise ChartError(f"The chart {which} cannot be loaded: {problem}")


@lru_cache(maxsize=128)
def _compile(source: bytes, path: Path, trusted: bool, is_inline: bool = False) -> type[ScxmlChart]:
    root = read_document(source, is_inline)
    evaluator = Evaluator(trusted)
    for element in _all(root, "script"):
        with at_line_of(element):
            _read_src(element, path.parent, evaluator)
    checker = ExpressionChecker(root, evaluator)
    for element in elements(root):
        with at_line_of(element):
            checker.check(element)
    datamodel = Datamodel(root, path.parent, evaluator)
    _replace_content(root, evaluator)
    _defer_unknown_targets(root, evaluator)
    invokes: dict[str, list[Invoke]] = {}
    donedata: dict[str, Content] = {}
    for element in _all(root, "invoke", "donedata"):
        state = element.getparent()
        with at_line_of(element):
            if element.tag == "invoke":
                invoke = Invoke(element, path, evaluator, load_scxml)
                invokes.setdefault(state.get("id"), []).append(invoke)
            else:
                donedata[state.get("id")] = compile_donedata(element, evaluator)
        state.remove(element)
    definition = reader.parse_scxml(etree.tostring(root, encoding="unicode"))
    root_initial = root.find("initial/transition")  # not in the standard, but editors write it
    initial = root.get("initial", "") if root_initial is None else root_initial.get("target", "")
    return build_chart(
        definition,
        name=definition.name or path.stem,
        initial_ids=initial.split(),
        document_order=[each.attrib["id"] for each in elements(root) if each.tag in STATE_TAGS],
        datamodel=datamodel,
        invokes=invokes,
        donedata=donedata,
        evaluator=evaluator,
    )


def _all(root: Element, *tags: str) -> list[Element]:
    return [each for each in elements(root) if each.tag in tags]


def _read_src(script: Element, folder: Path, evaluator: Evaluator) -> None:
    if src := script.get("src", "").strip():
        evaluator.ensure_external_src_allowed("<script src=...>")
        if (url := urlparse(src)).scheme not in ("", "file"):
            raise ChartError(f"the src {src!r} is no file. Give a path, such as 'rules.py'.")
        script.text = (folder / url.path).read_text(encoding="utf-8-sig")


def _replace_content(root: Element, evaluator: Evaluator) -> None:
    """Put content of our own where the library's differs from the standard."""
    for element in _all(root, "send", "assign", "foreach"):
        with at_line_of(element):
            if element.tag == "foreach":
                array = compile_array(element.attrib["array"], evaluator)
                element.set("array", evaluator.expression_for(array))
                continue
            compile_content = Send if element.tag == "send" else compile_assign
            script = evaluator.script_for(compile_content(element, evaluator))
        element.clear()
        element.tag, element.text = "script", script


def _defer_unknown_targets(root: Element, evaluator: Evaluator) -> None:
    """In an inline chart, a target that is no state is an error only when it is reached.

    The standard's own tests have such transitions.
    """
    ids = {each.get("id") for each in _all(root, *STATE_TAGS)}
    for element in _all(root, "transition"):
        if unknown := [each for each in element.get("target", "").split() if each not in ids]:
            if element.getparent().tag in ("initial", "history"):
                _no_such_state(unknown[0])
            del element.attrib["target"]
            script = evaluator.script_for(partial(_no_such_state, unknown[0]))
            etree.SubElement(element, "script").text = script


def _no_such_state(state_id: str, /, *_: object, **__: object) -> NoReturn:
    raise ChartError(f"A chart in <content> has no state {state_id!r}, and a transition to it.")
