"""Gives a machine's `<data>` items their declared values."""

from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import urlparse

from statemachine.exceptions import InvalidDefinition
from statemachine.io import actions
from statemachine.io.model import DataItem, DataModel

from ._evaluator import Content, Evaluator


class Datamodel:
    def __init__(self, declared: DataModel | None, folder: Path, evaluator: Evaluator) -> None:
        declared = declared or DataModel()
        self._items = [(item.id, _compile(item, folder, evaluator)) for item in declared.data]
        self._scripts = [actions.create_action_callable(s, evaluator) for s in declared.scripts]

    def for_a_new_machine(self) -> list[Content]:
        """What sets each item, and then the scripts at the top of the chart."""
        return [*(content for _, content in self._items), *self._scripts]

    def missing_from(self, model: object) -> list[Content]:
        """What sets the items that a deploy has added since the machine was stored."""
        return [content for name, content in self._items if not hasattr(model, name)]


def _compile(item: DataItem, folder: Path, evaluator: Evaluator) -> Callable[..., Any]:
    if item.src and not item.content and (url := urlparse(item.src)).scheme == "file":
        evaluator.ensure_external_src_allowed(f"<data id={item.id!r} src=...>")
        item.content = (folder / url.path).read_text(encoding="utf-8-sig")
        item.src = None
    if item.content and not item.expr:
        try:
            evaluator.compile_value(item.content)
        except (InvalidDefinition, KeyError):  # content that is not a value is text
            item.expr, item.content = repr(item.content), None
    return actions._create_dataitem_callable(item, evaluator)
