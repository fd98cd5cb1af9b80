"""Gives a machine's `<data>` items their declared values."""

from collections.abc import Collection, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlparse

from .._errors import ContentError
from ._document import Element, at_line_of, elements
from ._evaluator import Content, Evaluator
from ._values import body_of


class _Item(NamedTuple):
    id: str
    #: The state that declares it, or `None` at the top of the chart.
    state: str | None
    value: Content


class Datamodel:
    def __init__(self, root: Element, folder: Path, evaluator: Evaluator) -> None:
        self._items = []
        for element in elements(root):
            if element.tag == "data":
                holder = element.getparent().getparent()
                with at_line_of(element):
                    value = body_of(element, evaluator, _text_of_src(element, folder, evaluator))
                state = None if holder is None or holder is root else holder.get("id")
                self._items.append(_Item(element.get("id"), state, value))
        self._scripts = [evaluator.compile_script(each.text) for each in root.findall("script")]
        is_late = root.get("binding", "").strip() == "late"
        #: The items that stay `None` until their state is first entered.
        self.late = [item.id for item in self._items if is_late and item.state]

    def for_a_new_machine(self, given: Mapping[str, Any]) -> list[Content]:
        """What sets each item, and then the scripts at the top of the chart."""
        contents: list[Content] = []
        for item in self._items:
            if item.state is None and item.id in given:
                contents.append(partial(_bind, item.id, lambda v=given[item.id], **_: v))
            elif item.id in self.late:
                contents.append(partial(_bind, item.id, lambda **_: None))
            else:
                contents.append(partial(_bind, item.id, item.value))
        return [*contents, *self._scripts]

    def on_entering(self, state_id: str, unbound: Collection[str]) -> dict[str, Content]:
        return {
            item.id: partial(_bind, item.id, item.value)
            for item in self._items
            if item.state == state_id and item.id in unbound
        }

    def missing_from(self, model: object) -> list[Content]:
        """What sets the items that a deploy has added since the machine was stored."""
        return [
            partial(_bind, item.id, item.value)
            for item in self._items
            if item.id not in vars(model) and _is_usable(item.id)
        ]


def _is_usable(name: str) -> bool:
    return name.isidentifier() and not name.startswith("_")


def _bind(name: str, value: Content, /, **kwargs: Any) -> None:
    if not _is_usable(name):
        raise ContentError(f"The <data> {name!r} needs a Python name that does not start with '_'.")
    variables = vars(kwargs["machine"].model)
    variables[name] = None  # what it stays if its value raises an error
    variables[name] = value(**kwargs)


def _text_of_src(element: Element, folder: Path, evaluator: Evaluator) -> str | None:
    url = urlparse(str(element.get("src", "")).strip())
    is_file = url.scheme == "file" or (url.path and not url.scheme and evaluator.trusted)
    if not is_file or (element.text or "").strip():
        return None
    evaluator.ensure_external_src_allowed(f"<data id={element.get('id')!r} src=...>")
    return (folder / url.path).read_text(encoding="utf-8-sig")
