"""Reads an SCXML document."""

import ast
import json
import os
import re
import time
from collections import Counter
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path
from textwrap import dedent
from typing import Any, NoReturn
from urllib.parse import unquote, urlparse

from django.apps import apps

from .._errors import ChartError
from .._interpreter import content
from .._interpreter.chart import NO_VALUE, Block, Chart, Data, Expr, Invoke, State, Transition
from .._interpreter.machine import Document
from .._interpreter.python import as_python
from ..apps import TimerChartsConfig
from .classes import declare_class
from .document import MOST_BYTES, Element, at_line_of, elements, inner_xml, read_document
from .expressions import Checker, Code

_STATE_TAGS = ("state", "parallel", "final", "history")
_OTHER_TAGS = ("onentry", "onexit", "transition", "initial", "invoke", "donedata", "datamodel")
_CONSTANT = re.compile(r"""'([^'\\]*)'|"([^"\\]*)"|([\d.]+)""")


def read_scxml(document: Document, trusted: bool) -> Chart:
    try:
        if document.source:
            return _read(document.source.strip().encode(), document.path, trusted, is_inline=True)
        status = document.path.stat()
        version = status.st_ino, status.st_size, status.st_mtime_ns
        # Two edits within one tick of the file system's clock look like one. So go by what the
        # file holds, until this version has been there for a while.
        is_settled = time.monotonic() - _first_seen(document.path, version) > 0.1
        return (_read_settled if is_settled else _read_file)(document.path, version, trusted)
    except (OSError, ValueError, ChartError) as error:
        which = "in <content>" if document.source else repr(str(document.path))
        raise ChartError(f"The chart {which} cannot be loaded: {error}") from None


@lru_cache(maxsize=128)
def _first_seen(path: Path, version: object) -> float:
    return time.monotonic()


def _read_file(path: Path, version: object, trusted: bool) -> Chart:
    with path.open("rb") as file:
        return _read(file.read(MOST_BYTES + 1), path, trusted)


_read_settled = lru_cache(maxsize=128)(_read_file)


@lru_cache(maxsize=128)
def _read(source: bytes, path: Path, trusted: bool, is_inline: bool = False) -> Chart:
    return _Reader(read_document(source), path, trusted, is_inline).chart()


def _find_child(path: Path, trusted: bool, src: str | None, source: str | None) -> Document:
    child = Document(path, source or "") if src is None else Document(_file(src, path, trusted))
    read_scxml(child, trusted)
    return child


def _file(src: str, beside: Path, trusted: bool) -> Path:
    try:
        url, folder = urlparse(src.strip()), beside.parent
        path = Path(os.path.normpath(folder / unquote(url.path)))
        is_inside = path.resolve().is_relative_to(folder.resolve())
    except ValueError as error:
        raise ChartError(f"the src {src!r} is no path: {error}.") from None
    if url.scheme not in ("", "file") or url.netloc:
        raise ChartError(f"the src {src!r} is no file. Give a path, such as 'child.scxml'.")
    if not (trusted or is_inside):
        raise ChartError(
            f"the src {src!r} is outside the chart's folder. Move the file there, or set "
            "chart_trusted = True."
        )
    return path


class _Reader:
    def __init__(self, root: Element, path: Path, trusted: bool, is_inline: bool) -> None:
        self._root, self._path, self._trusted, self._is_inline = root, path, trusted, is_inline
        self._language = _text(root, "datamodel").lower() or "python"
        self._states: dict[str, tuple[State, Element]] = {}
        self._ids: dict[Element, str] = {}
        self._unnamed: Counter[str] = Counter()
        self._codes: list[Code] = []
        self._variables: set[str] = set()
        self._errors: list[str] = []
        self._warnings: list[str] = []
        self._files: list[Path] = []

    def chart(self) -> Chart:
        root = State("")
        if self._language not in ("python", "ecmascript", "null"):
            with at_line_of(self._root):
                raise ChartError(
                    f"the datamodel {self._language!r} is unknown. Give 'ecmascript', 'python' "
                    "or 'null'."
                )
        self._add_states(root, self._root)
        if not root.children:
            raise ChartError("it has no state.")
        root.initial = self._initial(root, self._root)
        for state, element in self._states.values():
            self._fill(state, element)
        chart = Chart(
            _text(self._root, "name") or self._path.stem,
            root,
            self._language,
            [self._data(each) for each in elements(self._root) if each.tag == "data"],
            [self._script(each) for each in self._root.iterchildren("script")],
            is_late_binding=_text(self._root, "binding") == "late",
            is_trusted=self._trusted,
            files=self._files,
        )
        checker = Checker(chart, self._codes, self._variables)
        checker.check()
        chart.errors = [*checker.errors, *self._errors]
        chart.warnings = [*checker.warnings, *self._warnings]
        declare_class(chart)
        return chart

    # States and transitions.

    def _add_states(self, parent: State, holder: Element) -> None:
        known = _OTHER_TAGS if parent.parent else ("initial", "datamodel", "script")
        for element in holder:
            if element.tag in _STATE_TAGS:
                with at_line_of(element):
                    self._add_states(self._state(parent, element), element)
            elif element.tag not in known:
                self._warnings.append(
                    f"line {element.sourceline}: a <{holder.tag}> has no <{element.tag}> in SCXML, "
                    "so it is ignored."
                )

    def _state(self, parent: State, element: Element) -> State:
        state_id = _text(element, "id")
        if not state_id and self._is_inline:  # it is stored with its row, so no edit can move it
            state_id = f"_state.{len(self._states)}"
        elif not state_id:  # an edit elsewhere in the file must not change it
            self._unnamed[place := f"{parent.id}._{element.tag}".lstrip(".")] += 1
            state_id = f"{place}{self._unnamed[place]}"
        if state_id in self._states:
            line = self._states[state_id][1].sourceline
            raise ChartError(f"the id {state_id!r} is taken, by line {line}.")
        if parent.is_history or parent.kind == "final":
            raise ChartError(f"the {parent.kind} state {parent.id!r} cannot hold a state.")
        is_deep = element.tag == "history" and _text(element, "type") == "deep"
        state = State(state_id, "deep history" if is_deep else element.tag, parent)
        self._states[state_id], self._ids[element] = (state, element), state_id
        return state

    def _fill(self, state: State, element: Element) -> None:
        transitions = [self._transition(state, each) for each in element.iterchildren("transition")]
        if state.is_history:
            state.initial = next(iter(transitions), None)
            return
        state.transitions = transitions
        initial = self._initial(state, element)
        state.initial = initial if state.is_compound else None
        state.onentry = [self._block(each) for each in element.iterchildren("onentry")]
        state.onexit = [self._block(each) for each in element.iterchildren("onexit")]
        state.invokes = [self._invoke(each) for each in element.iterchildren("invoke")]
        if (done := element.find("donedata")) is not None:
            with at_line_of(done):
                body = self._body(done.find("content"))
                state.donedata = partial(content.donedata, params=self._params(done), content=body)

    def _initial(self, state: State, element: Element) -> Transition | None:
        if (transition := element.find("initial/transition")) is not None:
            return self._transition(state, transition)
        with at_line_of(element):
            targets = self._targets(_text(element, "initial"))
        return Transition(state, targets) if targets else None

    def _transition(self, source: State, element: Element) -> Transition:
        with at_line_of(element):
            block, cond = self._block(element), self._expr(element, "cond")
            try:
                targets = self._targets(_text(element, "target"))
            except ChartError as error:
                if not self._is_inline or source.is_history or element.getparent().tag == "initial":
                    raise
                # The standard's own tests have such transitions, which are never taken.
                targets, block = [], [partial(_fail, f"A chart in <content> is wrong: {error}")]
        events, is_internal = _text(element, "event").split(), _text(element, "type") == "internal"
        return Transition(source, targets, events, cond, is_internal, block, [cond] if cond else [])

    def _targets(self, ids: str) -> list[State]:
        if unknown := [each for each in ids.split() if each not in self._states]:
            raise ChartError(f"it has no state {unknown[0]!r}.")
        return [self._states[each][0] for each in ids.split()]

    # Executable content.

    def _block(self, holder: Any) -> Block:
        block = []
        for element in holder:
            with at_line_of(element):
                block.append(self._content(element))
        return block

    def _content(self, element: Element) -> Any:
        match element.tag:
            case "raise":
                return partial(content.raise_, event=_required(element, "event"))
            case "log":
                expr = self._expr(element, "expr") or NO_VALUE
                return partial(content.log, label=_text(element, "label"), expr=expr)
            case "assign":
                location = self._location(element, "location", _required(element, "location"))
                return partial(content.assign, location=location, source=self._body(element))
            case "script":
                return partial(content.script, text=self._script(element))
            case "cancel":
                send_id = self._attribute(element, "sendid") or _required(element, "sendid")
                return partial(content.cancel, send_id=send_id)
            case "if":
                parts: list[tuple[Element, list[Element]]] = [(element, [])]
                for child in element:
                    if child.tag in ("elseif", "else"):
                        parts.append((child, []))
                    else:
                        parts[-1][1].append(child)
                branches = [(self._expr(head, "cond"), self._block(rest)) for head, rest in parts]
                return partial(content.if_, branches=branches)
            case "foreach":
                item, index = _required(element, "item"), _text(element, "index") or None
                self._variables.update(filter(None, (item, index)))
                array = self._expr(element, "array") or Expr(_required(element, "array"))
                block = self._block(element)
                return partial(content.foreach, array=array, item=item, index=index, block=block)
            case "send":
                return self._send(element)
        raise ChartError(f"<{element.tag}> is not executable content.")

    def _send(self, element: Element) -> content.SendElement:
        event = self._attribute(element, "event") or _required(element, "event")
        target, where = self._attribute(element, "target"), f"<send> of {event!r}"
        delay: Any = 0
        if "delay" in element.attrib:
            delay = content.written_delay(element.get("delay"), where)
        elif constant := _CONSTANT.fullmatch(_text(element, "delayexpr")):
            delay = content.written_delay("".join(constant.groups("")), where)
        elif "delayexpr" in element.attrib:
            delay = self._expr(element, "delayexpr") or content.written_delay("", where)
        if delay and target == content.INTERNAL:
            raise ChartError(
                f"{where} has a delay and the target {target!r}, whose events are taken within "
                "the step. Drop the target."
            )
        return content.SendElement(event=event, target=target, delay=delay, **self._shared(element))

    def _invoke(self, element: Element) -> Invoke:
        with at_line_of(element):
            start = content.InvokeElement(
                src=self._attribute(element, "src"),
                find_child=partial(_find_child, self._path, self._trusted),
                **self._shared(element),
            )
            is_written = not (isinstance(start.type, Expr) or isinstance(start.src, Expr))
            entry = start.src if is_written and start.type == "python" else None
            if not isinstance(start.type, Expr):
                self._check_invoke(element, start)
            autoforward = _text(element, "autoforward").lower() == "true"
            return Invoke(entry or "<invoke>", start, entry, autoforward, self._finalize(element))

    def _check_invoke(self, element: Element, start: content.InvokeElement) -> None:
        src, body = start.src, element.find("content")
        if start.type == "python":
            if not src:
                raise ChartError('<invoke type="python"> needs a src, from chart_invokes.')
            return
        if start.type not in content.SCXML_TYPES:
            raise ChartError(f"<invoke> has the type {start.type!r}. Give 'scxml' or 'python'.")
        if bool(src) == (body is not None):
            raise ChartError("<invoke> needs either a src or a <content>.")
        if not apps.is_installed(app := TimerChartsConfig.name):
            raise ChartError(f"a chart that invokes another needs {app!r} in INSTALLED_APPS.")
        if src and not isinstance(src, Expr):  # it is not loaded, since it may invoke this one
            if not (path := _file(src, self._path, self._trusted)).is_file():
                raise ChartError(f"<invoke> has the src {src!r}, and there is no such file.")
            self._files.append(path)
        elif body is not None and (inner := body.find("scxml")) is not None:
            child = _Reader(inner, self._path, self._trusted, is_inline=True).chart()
            self._errors += child.errors
            self._warnings += child.warnings
            self._files += child.files

    def _finalize(self, invoke: Element) -> Block:
        if (element := invoke.find("finalize")) is None or len(element):
            return self._block(() if element is None else element)
        pairs = [(name, name) for name in _text(invoke, "namelist").split()]
        params = invoke.findall("param[@location]")
        pairs += [(_text(each, "name"), _text(each, "location")) for each in params]
        return [partial(content.copy_back, locations=pairs)]

    def _shared(self, element: Element) -> dict[str, Any]:
        """What `<send>` and `<invoke>` have in common."""
        if idlocation := _text(element, "idlocation"):
            self._variables.add(self._location(element, "idlocation", idlocation))
        return {
            "type": self._attribute(element, "type"),
            "id": _text(element, "id") or None,
            "idlocation": idlocation or None,
            "params": self._params(element),
            "content": self._body(element.find("content")),
        }

    # Values.

    def _data(self, element: Element) -> Data:
        with at_line_of(element):
            self._variables.add(name := _required(element, "id"))
            state = self._ids.get(element.getparent().getparent(), "")
            text = None if (element.text or "").strip() else self._src(element)
            return Data(name, self._body(element, text), state)

    def _script(self, element: Element) -> str:
        with at_line_of(element):
            text = self._src(element) or element.text or ""
        if self._language == "python":  # which minds the indentation that an editor adds
            text = dedent(text).strip()
        self._codes.append(Code(element, "<script>", text, "script"))
        return text

    def _src(self, element: Element) -> str | None:
        if not (src := _text(element, "src")):
            return None
        if not self._trusted:
            raise ChartError(f"<{element.tag} src> loads a local file. Set chart_trusted = True.")
        return _file(src, self._path, trusted=True).read_text(encoding="utf-8-sig")

    def _params(self, element: Element) -> content.Params:
        names = _text(element, "namelist").split()
        params = [(name, Expr(self._location(element, "namelist", name))) for name in names]
        for param in element.iterchildren("param"):
            name, location = _required(param, "name"), _text(param, "location")
            if not ((expr := self._expr(param, "expr")) or location):
                raise ChartError(f"the <param> {name!r} needs an expr or a location.")
            params.append((name, expr or Expr(self._location(param, "location", location))))
        return params

    def _body(self, element: Element | None, text: str | None = None) -> Any:
        """The `expr`, or else what the element holds: XML as text, JSON, a literal, or text."""
        if element is None:
            return NO_VALUE
        if written := self._expr(element, "expr") or inner_xml(element):
            return written
        if not (text := (text or element.text or "").strip()):
            return NO_VALUE
        try:
            with suppress(ValueError):
                return json.loads(text, parse_constant=int)  # NaN is no JSON, and `int` refuses it
            with suppress(ValueError, SyntaxError, TypeError):
                if self._language == "python":
                    return ast.literal_eval(as_python(text))
        except (RecursionError, MemoryError):
            raise ChartError(f"the value in <{element.tag}> is nested too deeply.") from None
        return " ".join(text.split())

    def _attribute(self, element: Element, name: str) -> str | None:
        return _text(element, name) or self._expr(element, f"{name}expr")

    def _expr(self, element: Element, name: str) -> Expr | None:
        if not (text := _text(element, name)):
            return None
        self._codes.append(Code(element, name, text, "value"))
        return Expr(text)

    def _location(self, element: Element, name: str, text: str) -> str:
        self._codes.append(Code(element, name, text, "location"))
        return text


def _text(element: Element, name: str) -> str:
    return str(element.get(name, "")).strip()


def _required(element: Element, name: str) -> str:
    if not (text := _text(element, name)):
        raise ChartError(f"<{element.tag}> lacks the attribute {name!r}.")
    return text


def _fail(message: str, interpreter: object) -> NoReturn:
    raise ChartError(message)
