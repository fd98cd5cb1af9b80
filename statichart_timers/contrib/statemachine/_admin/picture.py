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

from django.utils.translation import get_language, gettext
from statemachine.contrib.diagram.model import (
    ActionType,
    DiagramAction,
    DiagramGraph,
    DiagramState,
    DiagramTransition,
    StateType,
)
from statemachine.contrib.diagram.renderers.dot import DotRenderer, DotRendererConfig

from ..._internals import exact_span, printable
from .._interpreter.chart import Chart, Invoke, State, Transition
from .._interpreter.machine import Timeout
from .._invocations.child import Child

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


def picture(chart: Chart, active: Collection[str]) -> str:
    """An `<svg>` element that is safe in a page. An active state has the class `active`."""
    ids = _node_ids(chart)
    if len(ids) > MOST_STATES:
        raise NoPicture("too large")
    if not (program := shutil.which("dot")):
        raise NoPicture("no graphviz")
    drawn = ElementTree.fromstring(_draw(program, chart, get_language()))
    size = {name: drawn.attrib[name] for name in ("width", "height", "viewBox")}
    svg = ElementTree.Element("svg", size)
    _copy_shapes(drawn, svg, {ids[each] for each in active if each in ids})
    return ElementTree.tostring(svg, "unicode")


def shown_transitions(state: State) -> list[Transition]:
    return [state.initial] if state.is_history and state.initial else state.transitions


def shown_events(transition: Transition) -> list[str]:
    # The library gives `done_invoke_x` a second name, `done.invoke.x`, which is the one that fires.
    aliases = {name.replace(".", "_") for name in transition.events if "." in name}
    return [name for name in transition.events if name not in aliases]


def shown_invoke(invoke: Invoke) -> str:
    if isinstance(invoke.what, Child):
        return gettext("child %(model)s") % {"model": invoke.what._model_class()._meta.verbose_name}
    if not isinstance(invoke.what, Timeout):
        return invoke.label
    event = invoke.what.event or gettext("timeout")
    return gettext("%(event)s after %(span)s") % {
        "event": event,
        "span": exact_span(invoke.what.after),
    }


def _node_ids(chart: Chart) -> dict[str, str]:
    return {state_id: f"s{number}" for number, state_id in enumerate(chart.states)}


@lru_cache(maxsize=64)
def _draw(program: str, chart: Chart, language: str) -> bytes:
    """The layout does not depend on the active states, so it is kept for each language."""
    config = DotRendererConfig(graph_rankdir="TB", graph_attrs={"nodesep": "0.4"})
    source = _Renderer(config).render(_graph(chart)).to_string().encode()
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


def _graph(chart: Chart) -> DiagramGraph:
    ids = _node_ids(chart)

    def inside(parent: State) -> list[DiagramState]:
        targets = parent.initial.targets if parent.initial else ()
        starts_in = {each for target in targets for each in (target, *target.proper_ancestors())}
        return [
            DiagramState(
                ids[state.id],
                _label(state.id),
                _TYPES[state.kind],
                [
                    DiagramAction(ActionType.INTERNAL, _label(shown_invoke(each)))
                    for each in state.invokes
                ],
                inside(state),
                is_parallel_area=parent.kind == "parallel",
                is_initial=state in starts_in,
            )
            for state in (*parent.children, *parent.history)
        ]

    transitions = [
        DiagramTransition(
            ids[state.id],
            [ids[target.id] for target in transition.targets],
            _label(" ".join(shown_events(transition))),
            [_label(guard) for guard in transition.guards],
        )
        for state in chart.states.values()
        for transition in shown_transitions(state)
        if transition.targets
    ]
    compound = {ids[state.id] for state in chart.states.values() if state.children}
    left = {each.source for each in transitions}
    entered = {target for each in transitions for target in each.targets}
    return DiagramGraph("", inside(chart.root), transitions, compound, compound & left & entered)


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
