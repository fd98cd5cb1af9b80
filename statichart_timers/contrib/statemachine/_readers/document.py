"""The XML of a chart, within our limits and without what an editor has added."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from lxml import etree

from .._errors import ChartError

Element = Any  # lxml has no type hints

MOST_BYTES = 5 * 2**20
MOST_ELEMENTS = 100_000
MOST_LEVELS = 100

_NAMESPACE = "http://www.w3.org/2005/07/scxml"
_HOLDS_DATA = {"assign", "content", "data"}
_TOO_DEEP = f"its elements are nested more than {MOST_LEVELS} levels deep."


def read_document(source: bytes) -> Element:
    """The `<scxml>` element. Its tags have no namespace, and its elements know their lines."""
    if len(source) > MOST_BYTES:
        raise ChartError(f"it is larger than {MOST_BYTES // 2**20} MiB.")
    # lxml honours a BOM and any declared encoding; Python's own parser knows too few.
    parser = etree.XMLParser(resolve_entities=False, remove_comments=True, remove_pis=True)
    try:
        document = etree.fromstring(source, parser).getroottree()
    except etree.XMLSyntaxError as error:
        raise ChartError(_TOO_DEEP if "Excessive depth" in error.msg else error.msg) from None
    if document.docinfo.doctype:
        raise ChartError("a DOCTYPE is not allowed, since its entities can be huge. Remove it.")
    root = next(document.iter("{*}scxml"), None)
    if root is None:
        raise ChartError("it has no <scxml> element.")
    if root.xpath("count(.//*)") > MOST_ELEMENTS:
        raise ChartError(f"it has more than {MOST_ELEMENTS:,} elements.")
    if root.xpath("/".join("*" * MOST_LEVELS)):
        raise ChartError(_TOO_DEEP)
    _drop_foreign_parts(root, {None, _NAMESPACE, etree.QName(root).namespace})
    etree.cleanup_namespaces(root)
    return root


def elements(parent: Element) -> Iterator[Element]:
    """The chart's elements in document order, without XML that is only data."""
    for child in parent:
        yield child
        if child.tag not in _HOLDS_DATA:
            yield from elements(child)


def inner_xml(element: Element) -> str:
    return "".join(etree.tostring(child, encoding="unicode") for child in element).strip()


class _AtLine(ChartError):
    pass


@contextmanager
def at_line_of(element: Element) -> Iterator[None]:
    """Add the element's line to an error, unless one inside it has added its own."""
    try:
        yield
    except _AtLine:
        raise
    except (ChartError, OSError, ValueError) as error:
        raise _AtLine(f"line {element.sourceline}: {error}") from None


def _drop_foreign_parts(element: Element, own: set[str | None]) -> None:
    """An editor keeps its layout in elements and attributes of its own namespace."""
    for name in [each for each in element.attrib if each.startswith("{")]:
        value, qualified = element.attrib.pop(name), etree.QName(name)
        if qualified.namespace in own:
            element.set(qualified.localname, value)
    element.tag = etree.QName(element).localname
    if element.tag in _HOLDS_DATA and element.find("{*}scxml") is None:
        for inner in element.iterdescendants():
            inner.tag = etree.QName(inner).localname
        return
    for child in list(element):
        if etree.QName(child).namespace in own:
            _drop_foreign_parts(child, own)
        else:
            element.remove(child)
