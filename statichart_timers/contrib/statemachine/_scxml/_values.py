"""Reading values from `<content>`, `<param>` and `namelist`, and writing to a `location`."""

import ast
from collections.abc import Callable
from typing import Any

from lxml import etree
from statemachine.exceptions import InvalidDefinition
from statemachine.io import actions, model

from .._errors import ChartError, ContentError
from .._fields import Fields
from ._document import Element
from ._evaluator import Content, Evaluator

#: Takes the value, and the keywords that all content gets.
Writer = Callable[[Any, dict[str, Any]], None]


def attribute(element: Element, name: str, evaluator: Evaluator) -> Content:
    """What gives an attribute's text, or the value of its `expr` form, or `None`."""
    if (expression := element.get(f"{name}expr", "").strip()) and not element.get(name):
        return evaluator.compile_value(expression)
    text = element.get(name, "").strip() or None
    return lambda **_: text


def inner_xml(element: Element) -> str | None:
    if not len(element):
        return None
    return "".join(etree.tostring(child, encoding="unicode") for child in element).strip()


def body_of(element: Element, evaluator: Evaluator, text: str | None = None) -> Content:
    """The `expr` of an element or else what it holds: XML as text, a value, or plain text."""
    if expression := element.get("expr", "").strip():
        return evaluator.compile_value(expression)
    if xml := inner_xml(element):
        return lambda **_: xml
    plain = text or " ".join((element.text or "").split()) or None
    try:
        evaluate = plain and evaluator.compile_value(plain)
    except (InvalidDefinition, KeyError):
        evaluate = None

    def value(**kwargs: Any) -> Any:
        try:
            return evaluate(**kwargs) if evaluate else plain
        except Exception:  # what is not a value is text
            return plain

    return value


def named_values(element: Element, evaluator: Evaluator) -> Callable[..., dict[str, Any]]:
    """What gives the values of `namelist` and of each `<param>`."""
    sources = [(name, name) for name in element.get("namelist", "").split()]
    for param in element.findall("param"):
        if not (source := param.get("expr") or param.get("location")):
            raise ChartError(f"the <param> {param.attrib['name']!r} needs an expr or a location.")
        sources.append((param.attrib["name"], source))
    compiled = [(name, _reader(source, evaluator)) for name, source in sources]
    return lambda **kwargs: {name: read(**kwargs) for name, read in compiled}


def _reader(source: str, evaluator: Evaluator) -> Content:
    """The standard makes a `namelist` that names no variable an error at run time."""
    try:
        return evaluator.compile_value(source)
    except InvalidDefinition as error:
        problem = str(error)

    def fail(**_: Any) -> None:
        raise ContentError(problem)

    return fail


def writer(location: str, evaluator: Evaluator, *, declares: bool = False) -> Writer:
    """What assigns to a variable, an item or an attribute. `declares` allows a new variable."""
    location = location.strip()
    if location.isidentifier():
        return lambda value, kwargs: _set_variable(location, value, kwargs, declares)
    try:
        node = ast.parse(location, mode="eval").body
    except SyntaxError:
        node = None
    if isinstance(node, ast.Subscript) and not location.lstrip("( ").startswith("_"):
        container = _reader(ast.unparse(node.value), evaluator)
        key = _reader(ast.unparse(node.slice), evaluator)

        def set_item(value: Any, kwargs: dict[str, Any]) -> None:
            if not isinstance(holder := container(**kwargs), list | dict | Fields):
                raise ContentError(f"{location!r} is no item of a list or a dict.")
            holder[key(**kwargs)] = value

        return set_item

    def set_attribute(value: Any, kwargs: dict[str, Any]) -> None:
        # The library's <assign> keeps a chart from writing to the machine's own objects.
        assign = actions.Assign(model.AssignAction(location=location, expr=None), evaluator)
        assign._expr = lambda **_: value
        assign(**kwargs)

    return set_attribute


def _set_variable(name: str, value: Any, kwargs: dict[str, Any], declares: bool) -> None:
    variables = vars(kwargs["machine"].model)
    if name.startswith("_"):
        raise ContentError(f"{name!r} cannot be assigned: names that start with '_' are read-only.")
    if not (declares or name in variables):
        raise ContentError(f"{name!r} cannot be assigned, since no <data> declares it.")
    variables[name] = value


def compile_assign(element: Element, evaluator: Evaluator) -> Content:
    write, value = writer(element.attrib["location"], evaluator), body_of(element, evaluator)
    return lambda *_, **kwargs: write(value(**kwargs), kwargs)


def compile_donedata(element: Element, evaluator: Evaluator) -> Content:
    content = element.find("content")
    return named_values(element, evaluator) if content is None else body_of(content, evaluator)


def compile_array(expression: str, evaluator: Evaluator) -> Content:
    """`<foreach>` goes through a copy, so that its content may change the array."""
    array = evaluator.compile_value(expression)
    return lambda *_, **kwargs: list(array(**kwargs))
