"""A timer for a `@timer_function`. Its event is the function's name."""

from typing import Any

from django.utils.translation import gettext

from .._core.delivery import Answer
from .._core.effects import SendDelayed, fired_event
from .._core.retry import Failure, Retry
from .._functions import find, find_or_none
from .._operating.findings import Findings, Group
from ..models import TimerJob
from ..models._handlers import call_handler
from ..models._scopes import key_of_scope, row_of
from .base import Kind, register_kind
from .rows import hand_over, hand_to_locked_row


@register_kind
class FunctionKind(Kind):
    name = "function"

    def joins_batches(self, scope: str) -> bool:
        return True

    def deliver(
        self, scope: str, effect: SendDelayed, failure: Failure | None, database: str
    ) -> Answer:
        function, event = find(effect.event), fired_event(scope, effect)

        def call(target: object) -> object:
            if failure:
                return call_handler(function._require_on_failure(), target, event, failure)
            return call_handler(function, target, event)

        if (key := key_of_scope(function.name, scope)) is not None:
            return hand_over(key, call)
        return hand_to_locked_row(row_of(scope, database), database, call)

    def get_retry(self, scope: str, event: str) -> Retry | None:
        function = find_or_none(event)
        return function.retry if function else None

    def has_failure_step(self, scope: str, event: str) -> bool:
        function = find_or_none(event)
        return bool(function and function._on_failure)

    def row_scope(self, scope: str, event: str) -> str | None:
        return scope if key_of_scope(event, scope) is None else None

    def describe(self, job: TimerJob) -> list[tuple[str, object]]:
        key = key_of_scope(job.event, job.scope)
        return [(gettext("function"), job.event), *([(gettext("key"), key)] if key else [])]

    def check(self, group: Group, model: Any, findings: Findings) -> None:
        try:
            find(group.event)
        except Exception as error:  # importing its module may raise anything
            findings.add_group("no_function", group, name=group.event, error=error)
        else:
            if group.is_failure_step and not self.has_failure_step(group.example, group.event):
                findings.add_group("no_failure_handler", group, name=group.event)
