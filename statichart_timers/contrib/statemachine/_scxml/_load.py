"""From a file to a chart class, or to a `ChartError` that says what is wrong with the file."""

from functools import lru_cache
from pathlib import Path

from lxml import etree
from statemachine.exceptions import InvalidDefinition
from statemachine.io.scxml import reader

from .._errors import ChartError
from ._chart import ScxmlChart, build_chart
from ._datamodel import Datamodel
from ._document import STATE_TAGS, at_line_of, elements, read_document
from ._ecmascript import ExpressionChecker
from ._evaluator import Evaluator
from ._send import compile_send


def load_scxml(path: Path, trusted: bool) -> type[ScxmlChart]:
    try:
        return _compile(path.read_bytes(), path, trusted)
    except KeyError as error:
        problem = f"an element lacks the attribute {error}."
    except (OSError, SyntaxError, LookupError, ValueError, InvalidDefinition, ChartError) as error:
        problem = str(error).replace("Pass trusted=True", "Set chart_trusted = True")
    raise ChartError(f"The chart {str(path)!r} cannot be loaded: {problem}")


@lru_cache(maxsize=128)
def _compile(source: bytes, path: Path, trusted: bool) -> type[ScxmlChart]:
    root = read_document(source)
    evaluator = Evaluator(trusted)
    checker = ExpressionChecker(root, evaluator)
    for element in elements(root):
        with at_line_of(element):
            checker.check(element)
    for element in [each for each in elements(root) if each.tag == "send"]:
        with at_line_of(element):
            script = evaluator.script_for(compile_send(element, evaluator))
        element.clear()
        element.tag, element.text = "script", script
    definition = reader.parse_scxml(etree.tostring(root, encoding="unicode"))
    root_initial = root.find("initial/transition")  # not in the standard, but editors write it
    initial = root.get("initial", "") if root_initial is None else root_initial.get("target", "")
    return build_chart(
        definition,
        name=definition.name or path.stem,
        initial_ids=initial.split(),
        document_order=[each.attrib["id"] for each in elements(root) if each.tag in STATE_TAGS],
        datamodel=Datamodel(definition.datamodel, path.parent, evaluator),
        evaluator=evaluator,
    )
