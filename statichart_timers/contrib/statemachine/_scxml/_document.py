"""The XML of a chart, without what an editor has added, and checked for its structure."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from textwrap import dedent
from typing import Any, NamedTuple

from lxml import etree
from statemachine.exceptions import InvalidDefinition

from .._errors import ChartError

Element = Any  # lxml has no type hints

STATE_TAGS = {"state", "parallel", "final", "history"}
_NAMESPACE = "http://www.w3.org/2005/07/scxml"
_HOLDS_DATA = {"assign", "content", "data"}


class InlineChart(NamedTuple):
    """A chart that is the `<content>` of an `<invoke>` in the file `path`."""

    source: str
    path: Path


def read_document(source: bytes, is_inline: bool = False) -> Element:
    """The `<scxml>` element. Its tags have no namespace, and its elements know their lines."""
    # lxml honours a BOM and any declared encoding; Python's own parser knows too few.
    parser = etree.XMLParser(resolve_entities=False, remove_comments=True, remove_pis=True)
    document = etree.fromstring(source, parser).getroottree()
    if document.docinfo.doctype:
        raise ChartError("a DOCTYPE is not allowed, since its entities can be huge. Remove it.")
    root = next(document.iter("{*}scxml"), None)
    if root is None:
        raise ChartError("it has no <scxml> element.")
    _drop_foreign_parts(root, {None, _NAMESPACE, etree.QName(root).namespace})
    for element in root.iter():
        element.tag = etree.QName(element).localname
    etree.cleanup_namespaces(root)
    root.tail = None

    states: dict[str, Element] = {}
    for element in elements(root):
        # An inline chart is stored with its row, so no edit can move these ids.
        if is_inline and element.tag in STATE_TAGS and not element.get("id"):
            element.set("id", f"_state.{len(states)}")
        with at_line_of(element):
            _check_element(element, states)
        if element.tag == "script":  # Python minds the indentation that an editor adds
            element.text = dedent(element.text or "")
    if not states:
        raise ChartError("it has no state.")
    for element in [root, *elements(root)]:
        with at_line_of(element):
            if not (is_inline and element.tag == "transition"):  # see `_load.py`
                _check_references(element, states)
    return root


def elements(parent: Element) -> Iterator[Element]:
    """The chart's elements in document order, without XML that is only data."""
    for child in parent:
        yield child
        if child.tag not in _HOLDS_DATA:
            yield from elements(child)


@contextmanager
def at_line_of(element: Element) -> Iterator[None]:
    """Add the element's line to an error."""
    try:
        yield
    except (ChartError, InvalidDefinition, ValueError) as error:
        raise ChartError(f"line {element.sourceline}: {error}") from None


def _drop_foreign_parts(element: Element, own: set[str | None]) -> None:
    """An editor keeps its layout in elements and attributes of its own namespace."""
    for name in list(element.attrib):
        if etree.QName(name).namespace is not None:
            value = element.attrib.pop(name)
            if etree.QName(name).namespace in own:
                element.set(etree.QName(name).localname, value)
    if etree.QName(element).localname not in _HOLDS_DATA or element.find("{*}scxml") is not None:
        for child in list(element):
            if etree.QName(child).namespace in own:
                _drop_foreign_parts(child, own)
            else:
                element.remove(child)


def _check_element(element: Element, states: dict[str, Element]) -> None:
    """Also adds a state to `states`."""
    tag, own_id = element.tag, element.get("id", "").strip()
    if tag in STATE_TAGS:
        if not own_id:
            raise ChartError(f"a <{tag}> has no id, and states are stored by id. Give it one.")
        if own_id in states:
            raise ChartError(f"the id {own_id!r} is taken, by line {states[own_id].sourceline}.")
        element.set("id", own_id)
        states[own_id] = element
    if tag == "data":
        if not own_id:
            raise ChartError("a <data> has no id. Give it one.")
        element.set("id", own_id)


def _check_references(element: Element, states: dict[str, Element]) -> None:
    attribute = {"transition": "target", "state": "initial", "scxml": "initial"}.get(element.tag)
    for state_id in element.get(attribute, "").split() if attribute else ():
        if state_id not in states:
            raise ChartError(f"it has no state {state_id!r}.")
