"""A span for each delivery, linked to the trace that scheduled its timer."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django.utils import timezone

from .. import Delivered, DeliveryBackend, Discarded, SendDelayed, Snooze, current_timer
from ..deliveries import ModelDelivery
from ..models import TimerJob

try:
    from opentelemetry import trace
    from opentelemetry.context import Context
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator
except ImportError as error:
    raise ImportError(
        "Tracing needs opentelemetry-api. Install statichart-timers[opentelemetry]."
    ) from error

__all__ = ["TracedModelDelivery", "TracingMixin", "trace_context"]

# Not the global propagator: a stored timer outlives the settings, and has no use for baggage.
_W3C = TraceContextTextMapPropagator()
_tracer = trace.get_tracer("statichart_timers")


def trace_context() -> dict[str, str]:
    """A `caller_context` that names the current span. It is empty outside a trace."""
    carrier: dict[str, str] = {}
    _W3C.inject(carrier)
    return carrier


class TracingMixin(DeliveryBackend):
    """Put it before a delivery backend, and each attempt runs in a span."""

    def deliver(self, scope: str, effect: SendDelayed) -> Delivered | Discarded | Snooze:
        """Call the backend's own `deliver` inside a span."""
        with _span([effect], _attributes(scope, effect)) as span:
            return _noted(span, super().deliver(scope, effect))  # type: ignore[safe-super]

    def _caller_context(self) -> object:
        return trace_context()

    async def _adeliver(self, job: TimerJob, effect: SendDelayed) -> Any:
        with _span([effect], _attributes(job.scope, effect)) as span:
            return _noted(span, await super()._adeliver(job, effect))  # type: ignore[misc]

    def _deliver_together(self, jobs: list[TimerJob], effects: list[SendDelayed]) -> Any:
        """A batch handler's call is one span, with a link to the trace of each of its timers."""
        attributes: dict[str, str | int | float] = {
            "timer.event": jobs[0].event,
            "timer.queue": jobs[0].queue,
            "timer.batch_size": len(jobs),
        }
        with _span(effects, attributes):
            return super()._deliver_together(jobs, effects)  # type: ignore[misc]


class TracedModelDelivery(TracingMixin, ModelDelivery):
    """`ModelDelivery`, with a span for each attempt."""


@contextmanager
def _span(
    effects: list[SendDelayed], attributes: dict[str, str | int | float]
) -> Iterator[trace.Span]:
    with _tracer.start_as_current_span(
        f"timer {effects[0].event}",
        context=Context(),  # a trace of its own: the first one may have ended weeks ago
        kind=trace.SpanKind.CONSUMER,
        links=[link for effect in effects for link in _links(effect.caller_context)],
        attributes=attributes,
        record_exception=False,
        set_status_on_exception=False,
    ) as span:
        try:
            yield span
        except BaseException as error:  # the SDK would overlook a `DeliveryTimeout`
            span.record_exception(error)
            span.set_status(trace.StatusCode.ERROR, type(error).__name__)
            raise


def _noted(
    span: trace.Span, answer: Delivered | Discarded | Snooze
) -> Delivered | Discarded | Snooze:
    span.set_attribute("timer.answer", type(answer).__name__)
    if isinstance(answer, Discarded):
        span.set_attribute("timer.discard_status", answer.status)
    return answer


def _links(caller_context: Any) -> list[trace.Link]:
    """The slot is the host's, and may hold anything."""
    if not isinstance(caller_context, dict):
        return []
    carrier = {key: value for key, value in caller_context.items() if isinstance(value, str)}
    origin = trace.get_current_span(_W3C.extract(carrier)).get_span_context()
    return [trace.Link(origin)] if origin.is_valid else []


def _attributes(scope: str, effect: SendDelayed) -> dict[str, str | int | float]:
    attributes: dict[str, str | int | float] = {
        "timer.scope": scope,
        "timer.event": effect.event,
        "timer.send_id": effect.send_id,
    }
    if job := current_timer():
        attributes |= {
            "timer.id": job.pk,
            "timer.queue": job.queue,
            "timer.attempt": job.attempts,
            "timer.lateness": timezone.now().timestamp() - job.due_at.timestamp(),
        }
    return attributes
