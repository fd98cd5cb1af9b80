"""A chart as SVG, drawn by python-statemachine's renderer and Graphviz.

A chart's names reach Graphviz only as escaped labels, and never as ids or attributes. Of its
output, only shapes and text are kept. Their colours come from the admin's style sheet.
"""

import shutil
import subprocess
from collections.abc import Collection
from functools import lru_cache
from html import escape
from typing import Any
from xml.etree import ElementTree

from statemachine.contrib.diagram.model import (
    ActionType,
    DiagramAction,
    DiagramGraph,
    DiagramState,
    DiagramTransition,
    StateType,
)
from statemachine.contrib.diagram.renderers.dot import DotRenderer, DotRendererConfig

from .._internals import printable
from ._outline import Box, walk

MOST_STATES = 200
TIME_LIMIT = 10  # seconds
_LONGEST_LABEL = 60

_TYPES = {
    "state": StateType.REGULAR,
    "final": StateType.FINAL,
    "parallel": StateType.PARALLEL,
    "history": StateType.HISTORY_SHALLOW,
    "deep history": StateType.HISTORY_DEEP,
}
_TAGS = {"g", "path", "polygon", "polyline", "ellipse", "text"}
_UNSEEN = {"none", "transparent"}
_ATTRIBUTES = {
    *("transform", "d", "points", "cx", "cy", "rx", "ry", "x", "y"),
    *("text-anchor", "font-size", "font-weight", "stroke-dasharray"),
}


class NoPicture(Exception):
    """`reason` is `"no graphviz"`, `"too large"` or `"failed"`."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason


def picture(boxes: tuple[Box, ...], active: Collection[str]) -> str:
    """An `<svg>` element that is safe in a page. An active state has the class `active`."""
    ids = _node_ids(boxes)
    if len(ids) > MOST_STATES:
        raise NoPicture("too large")
    if not (program := shutil.which("dot")):
        raise NoPicture("no graphviz")
    drawn = ElementTree.fromstring(_draw(program, boxes))
    size = {name: drawn.attrib[name] for name in ("width", "height", "viewBox")}
    svg = ElementTree.Element("svg", size)
    _copy_shapes(drawn, svg, {ids[each] for each in active if each in ids})
    return ElementTree.tostring(svg, "unicode")


def _node_ids(boxes: tuple[Box, ...]) -> dict[str, str]:
    return {box.id: f"s{number}" for number, box in enumerate(walk(boxes))}


@lru_cache(maxsize=64)
def _draw(program: str, boxes: tuple[Box, ...]) -> bytes:
    """The layout does not depend on the active states, so Graphviz runs once for each chart."""
    config = DotRendererConfig(graph_rankdir="TB", graph_attrs={"nodesep": "0.4"})
    source = _Renderer(config).render(_graph(boxes)).to_string().encode()
    try:  # the library's own call has no time limit
        return subprocess.run(
            [program, "-Tsvg"], input=source, capture_output=True, check=True, timeout=TIME_LIMIT
        ).stdout
    except (OSError, subprocess.SubprocessError) as error:
        raise NoPicture("failed") from error


class _Renderer(DotRenderer):
    def _create_atomic_node(self, state: DiagramState) -> Any:
        node = super()._create_atomic_node(state)
        if not state.actions:  # the library escapes every label but this one
            node.set("label", f"<{escape(state.name, quote=False)}>")
        return node


def _graph(boxes: tuple[Box, ...]) -> DiagramGraph:
    ids = _node_ids(boxes)

    def state(box: Box, is_region: bool = False) -> DiagramState:
        return DiagramState(
            ids[box.id],
            _label(box.id),
            _TYPES[box.kind],
            [DiagramAction(ActionType.INTERNAL, _label(each)) for each in box.invokes],
            [state(child, box.kind == "parallel") for child in box.children],
            is_parallel_area=is_region,
            is_initial=box.is_initial,
        )

    transitions = [
        DiagramTransition(
            ids[box.id],
            [ids[target] for target in arrow.targets],
            _label(" ".join(arrow.events)),
            [_label(guard) for guard in arrow.guards],
        )
        for box in walk(boxes)
        for arrow in box.arrows
        if arrow.targets
    ]
    compound = {ids[box.id] for box in walk(boxes) if box.children}
    left = {each.source for each in transitions}
    entered = {target for each in transitions for target in each.targets}
    states = [state(box) for box in boxes]
    return DiagramGraph("", states, transitions, compound, compound & left & entered)


def _label(text: str) -> str:
    text = printable(text)
    if len(text) > _LONGEST_LABEL:
        text = f"{text[: _LONGEST_LABEL - 1]}…"
    return text.replace("\\", "\\\\")  # Graphviz reads \N as the node's id


def _copy_shapes(
    source: ElementTree.Element, target: ElementTree.Element, active: Collection[str]
) -> None:
    for element in source:
        tag = element.tag.rpartition("}")[2]
        # What has no outline is the background, or an invisible box that helps the layout.
        if tag not in _TAGS or (tag != "ellipse" and element.get("stroke") in _UNSEEN):
            continue
        kept = {name: value for name, value in element.items() if name in _ATTRIBUTES}
        copy = ElementTree.SubElement(target, tag, kept)
        if tag == "text":
            copy.text = element.text
        elif tag == "g":
            copy.set("class", _classes(element, active))
            _copy_shapes(element, copy, active)
        elif element.get("fill") == "black":
            copy.set("class", "solid")


def _classes(group: ElementTree.Element, active: Collection[str]) -> str:
    kind = group.get("class", "")  # "graph", "cluster", "node" or "edge"
    node_id = group.findtext("{*}title", "").removeprefix("cluster_")
    return f"timers-{kind} active" if node_id in active else f"timers-{kind}"
