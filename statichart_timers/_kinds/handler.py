"""A timer for a handler of a `TimerHost` row, or for a backend of the project's own."""

from typing import Any

from .._conf import Delivery
from .._core.delivery import Answer, DeliveryBackend
from .._core.effects import SendDelayed, fired_event
from .._core.retry import Failure, Retry
from .._operating.findings import Findings, Group, HostCheck
from ..models import TimerHost
from ..models._handlers import failure_handlers_of
from ..models._scopes import model_of, row_of
from .base import Kind, register_kind
from .rows import hand_to_locked_row


@register_kind
class HandlerKind(Kind):
    name = "handler"
    row_class = TimerHost

    def backend(self, delivery: Delivery) -> DeliveryBackend:
        return delivery.backend

    def joins_batches(self, scope: str) -> bool:
        return bool(_host_of(scope)._timer_joins_batches())

    def deliver(
        self, scope: str, effect: SendDelayed, failure: Failure | None, database: str
    ) -> Answer:
        event = fired_event(scope, effect)
        return hand_to_locked_row(
            row_of(scope, database, TimerHost),
            database,
            lambda row: row._on_timer_failure(event, failure) if failure else row.on_timer(event),
        )

    def get_retry(self, scope: str, event: str) -> Retry | None:
        retry: Retry | None = _host_of(scope)._timer_retry(event)
        return retry

    def has_failure_step(self, scope: str, event: str) -> bool:
        return event in failure_handlers_of(_host_of(scope))

    def row_scope(self, scope: str, event: str) -> str:
        return scope

    def check(self, group: Group, model: Any, findings: Findings) -> None:
        if not group.is_failure_step:
            HostCheck.of(model, findings).check_event(group.event, group.example, group.size)
        elif group.event not in failure_handlers_of(model):
            label = model._meta.label_lower
            findings.add_group("no_failure_handler", group, model=label, name=group.event)


def _host_of(scope: str) -> Any:
    """The scope's model. If it names none, the mixin itself, which has no handlers."""
    model = model_of(scope)
    return model if model and issubclass(model, TimerHost) else TimerHost
