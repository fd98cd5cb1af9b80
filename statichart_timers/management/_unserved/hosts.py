"""Checking one model. Charts and timed transitions each have a subclass."""

from typing import Any

from django.db.models import Model, QuerySet

from ..._core.overrides import is_overridden
from ...models._handlers import handlers_of
from .findings import Findings


class HostCheck:
    def __init__(self, model: type[Model], findings: Findings) -> None:
        self.model: Any = model
        self.label = model._meta.label_lower
        self.findings = findings

    def check_event(self, event: str, example: str, count: int) -> None:
        """Report `count` pending timers, unless the model takes their event."""
        if event not in handlers_of(self.model):
            self.report_event("no_handler", event, example, count)

    def check_rows(self, rows: QuerySet[Any], timers: QuerySet[Any]) -> None:
        """Report the rows that could not take a step. `timers` are all the pending ones."""

    def report_event(self, kind: str, event: str, example: str, count: int = 1) -> None:
        if is_overridden(self.model, "on_timer"):
            self.findings.unchecked += count
        else:
            self.findings.add(kind, example, count, model=self.label, name=event)
