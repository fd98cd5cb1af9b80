"""`<invoke>` and `<finalize>`, by sections 6.4 and 6.5 of the standard."""

import os
from collections.abc import Callable
from copy import deepcopy
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlparse

from django.apps import apps
from statemachine.io import actions
from statemachine.io.scxml import reader

from statichart_timers import TimerFunction

from .._child import Child
from .._errors import CannotInvoke, ChartError, ContentError
from .._fields import Fields
from .._invokers import Start
from ._document import Element, InlineChart
from ._evaluator import Content, Evaluator
from ._values import attribute, body_of, inner_xml, named_values, writer

_APP = "statichart_timers.contrib.statemachine"
_SCXML_TYPES = (None, "scxml", "http://www.w3.org/TR/scxml/", "http://www.w3.org/TR/scxml")


class Invoke:
    """`load` compiles a child's chart, or raises a `ChartError`."""

    def __init__(
        self,
        element: Element,
        path: Path,
        evaluator: Evaluator,
        load: Callable[[Path | InlineChart, bool], object],
    ) -> None:
        self._path, self._trusted, self._load = path, evaluator.trusted, load
        self._type = attribute(element, "type", evaluator)
        self._src = attribute(element, "src", evaluator)
        self._id = element.get("id", "").strip()
        location = element.get("idlocation")
        self._write_id = location and writer(location, evaluator, declares=True)
        self._values = named_values(element, evaluator)
        content = element.find("content")
        self._content = None if content is None else body_of(content, evaluator)
        self.autoforward = element.get("autoforward", "").strip().lower() == "true"
        self.finalize = _finalize(element, evaluator)
        #: The entry of `chart_invokes` that it names, if that is written out.
        self.python_name: str | None = None
        if not element.get("typeexpr"):
            self._check_what_is_written(element, content)

    def _check_what_is_written(self, element: Element, content: Element | None) -> None:
        kind, src = self._type(), element.get("src", "").strip()
        has_src = bool(src or element.get("srcexpr"))
        if kind == "python":
            if not has_src:
                raise ChartError('<invoke type="python"> needs a src, from chart_invokes.')
            self.python_name = src or None
            return
        if kind not in _SCXML_TYPES:
            raise ChartError(f"<invoke> has the type {kind!r}. Give 'scxml' or 'python'.")
        if has_src == (content is not None):
            raise ChartError("<invoke> needs either a src or a <content>.")
        _child_model()
        if src and not self._file(src).is_file():  # not loaded, since it may invoke this one
            raise ChartError(f"<invoke> has the src {src!r}, and there is no such file.")
        if content is not None and (xml := inner_xml(content)):
            self._load(InlineChart(xml, self._path), self._trusted)

    def start(self, start: Start, variables: dict[str, Any]) -> None:
        try:
            if self._id:
                start.id = self._id
            elif self._write_id:
                self._write_id(start.id, variables)
            kind, src = self._type(**variables), self._src(**variables)
            values = deepcopy(self._values(**variables))  # a child shares nothing with its parent
            content = self._content and self._content(**variables)
        except Exception as error:
            raise ContentError(f"<invoke> in {start.state!r}: {error}") from error
        if kind == "python":
            self._start_python(start, src, values, content)
        elif kind in _SCXML_TYPES:
            start.child(self._new_child(start, src, content), values)
        else:
            raise CannotInvoke(f"<invoke> in {start.state!r} has the unknown type {kind!r}.")

    def _start_python(self, start: Start, name: Any, values: dict[str, Any], content: Any) -> None:
        owner = start.family.row._chart_owner_row()
        entry = owner.chart_invokes.get(name) if isinstance(name, str) else None
        if isinstance(entry, TimerFunction):
            start.function(entry, values or content)
        elif isinstance(entry, Child):
            start.child(entry._new_row(owner), values)
        else:
            raise CannotInvoke(no_such_entry(type(owner), name))

    def _new_child(self, start: Start, src: Any, content: Any) -> Any:
        try:
            if src is None and not isinstance(content, str):
                raise ChartError(f"it needs a src or a chart, and has {content!r}.")
            path = self._path if src is None else self._file(str(src))
            self._load(InlineChart(content, path) if src is None else path, self._trusted)
        except (ChartError, ValueError) as error:
            raise CannotInvoke(f"<invoke> in {start.state!r}: {error}") from None
        return _child_model()._for(start.family.row, path, content if src is None else "")

    def _file(self, src: str) -> Path:
        url, folder = urlparse(src.strip()), self._path.parent
        if url.scheme not in ("", "file") or url.netloc:
            raise ChartError(f"the src {src!r} is no file. Give a path, such as 'child.scxml'.")
        path = Path(os.path.normpath(folder / unquote(url.path)))
        if not self._trusted and not path.resolve().is_relative_to(folder.resolve()):
            raise ChartError(
                f"the src {src!r} is outside the chart's folder. Move the file there, or set "
                "chart_trusted = True."
            )
        return path


def no_such_entry(model: Any, name: object) -> str:
    return (
        f'<invoke type="python"> names {name!r}, and {model.__name__}.chart_invokes has no timer '
        f"function or Child of that name. It has {sorted(model.chart_invokes)}."
    )


def _child_model() -> Any:
    if not apps.is_installed(_APP):
        raise ChartError(f"a chart that invokes another needs {_APP!r} in INSTALLED_APPS.")
    return apps.get_app_config("statichart_timers_charts").get_model("ChildChart")


def _finalize(invoke: Element, evaluator: Evaluator) -> Content | None:
    element = invoke.find("finalize")
    if element is None:
        return None
    if len(element):
        return actions.ExecuteBlock(reader.parse_executable_content(element), evaluator)
    # An empty one puts what the child sends back where the values of those names came from.
    locations = {name: name for name in invoke.get("namelist", "").split()}
    locations |= {
        each.get("name"): each.get("location") for each in invoke.findall("param[@location]")
    }
    writers = {name: writer(location, evaluator) for name, location in locations.items()}

    def copy_back(**kwargs: Any) -> None:
        data = kwargs["_event"].data
        for name, write in writers.items():
            if isinstance(data, Fields) and name in data:
                write(data[name], kwargs)

    return copy_back
