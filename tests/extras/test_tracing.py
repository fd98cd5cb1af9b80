import asyncio
import json
import logging
import time

import pytest
from opentelemetry import baggage, context, trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from statichart_timers import current_timer, timer_function
from statichart_timers.contrib.opentelemetry import TracingMixin, trace_context
from tests.apps.core.models import Device
from tests.apps.core.script import ScriptDelivery
from tests.apps.coupons.models import Coupon
from tests.apps.fsm.models import Invoice
from tests.apps.plans.functions import nudge
from tests.apps.plans.models import Plan
from tests.support.timers import deliveries, fire, fresh, scripted, wait_for_state
from tests.tasks.functions import echo

pytestmark = pytest.mark.django_db

tracer = trace.get_tracer(__name__)


class TracedScript(TracingMixin, ScriptDelivery):
    def inner_span(self):
        tracer.start_span("inner").end()


@pytest.fixture(scope="session")
def exporter():
    """A process can set its provider only once."""
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    trace.set_tracer_provider(provider)
    return exporter


@pytest.fixture(autouse=True)
def spans(exporter, settings):
    exporter.clear()
    settings.STATICHART_TIMERS = {
        "DELIVERIES": {
            "default": {"BACKEND": "statichart_timers.contrib.opentelemetry.TracedModelDelivery"},
            "script": {"BACKEND": f"{__name__}.TracedScript", "TIMEOUT": 0.5},
        }
    }
    return exporter.get_finished_spans


def linked(span):
    return [link.context.span_id for link in span.links]


def test_a_tasks_span_links_to_the_trace_that_enqueued_it(spans):
    with tracer.start_as_current_span("request") as request:
        echo.enqueue()
    fire()
    assert spans()[-1].name == f"timer {echo.module_path}"
    assert linked(spans()[-1]) == [request.get_span_context().span_id]


def test_a_span_in_a_clusters_worker_links_to_the_trace_that_armed_it(
    start_cluster, settings, tmp_path
):
    with tracer.start_as_current_span("request") as request:
        device = Device.objects.create()
        job = device.timers.arm("offline", after="0s", caller_context=trace_context())
    cluster = start_cluster(
        INSTALLED_APPS=[*settings.INSTALLED_APPS, "tests.extras.exporting.Exporting"],
        SPANS_FILE=str(file := tmp_path / "spans"),
    )
    wait_for_state(job, "delivered")
    cluster.stop()

    span, origin = json.loads(file.read_text()), request.get_span_context()
    [link] = [each["context"] for each in span["links"]]
    assert (int(link["trace_id"], 16), int(link["span_id"], 16)) == origin[:2]
    assert (span["name"], span["attributes"]["timer.id"]) == ("timer offline", job.pk)


def test_a_delivery_is_a_trace_of_its_own_that_holds_the_handlers_spans(spans):
    with tracer.start_as_current_span("request") as request:
        scripted("s", ["inner_span"], caller_context=trace_context())
        fire()
    inner, delivery, _ = spans()
    assert (delivery.parent, delivery.kind) == (None, trace.SpanKind.CONSUMER)
    assert linked(delivery) == [request.get_span_context().span_id]
    assert inner.parent.span_id == delivery.context.span_id


def test_a_span_describes_its_timer_without_its_payload(spans, timer_clock):
    job = scripted("s", ["discard", "paid"], caller_context={"user": "secret"})
    timer_clock.advance("0s")
    assert dict(spans()[0].attributes) == {
        "timer.id": job.pk,
        "timer.scope": "s",
        "timer.event": "tick",
        "timer.send_id": "t",
        "timer.queue": "timers",
        "timer.attempt": 1,
        "timer.lateness": 0,
        "timer.answer": "Discarded",
        "timer.discard_status": "paid",
    }


def test_each_attempt_has_a_span_with_the_link(spans, timer_clock):
    with tracer.start_as_current_span("request") as request:
        scripted("s", ["first_time", "throw"], caller_context=trace_context())
    timer_clock.raise_errors = False
    timer_clock.advance("1m")
    _, failed, delivered = spans()
    assert (failed.status.is_ok, delivered.status.is_ok) == (False, True)
    assert failed.events[0].attributes["exception.message"] == "boom"
    assert linked(failed) == linked(delivered) == [request.get_span_context().span_id]


def test_a_timeout_marks_the_span_as_an_error(spans):
    scripted("s", ["sleep", 30])
    fire()
    assert spans()[0].status.description == "DeliveryTimeout"


def test_a_chain_of_timed_transitions_links_each_to_the_one_before(spans, timer_clock, monkeypatch):
    monkeypatch.setattr(Invoice, "timer_caller_context", lambda self: trace_context())
    with tracer.start_as_current_span("request"):
        Invoice.objects.create()
    timer_clock.advance("90d")
    request, overdue, lost = spans()
    assert [linked(overdue), linked(lost)] == [[request.context.span_id], [overdue.context.span_id]]


@pytest.mark.parametrize(
    "slot", [None, {}, "text", [1], {"traceparent": "damaged"}, {"traceparent": 7, 1: "x"}]
)
def test_a_caller_context_of_another_kind_gives_no_link_and_no_error(spans, slot):
    job = scripted(caller_context=slot)
    fire()
    assert (fresh(job).state, linked(spans()[0])) == ("delivered", [])


def test_the_context_is_empty_outside_a_trace_and_never_holds_baggage():
    token = context.attach(baggage.set_baggage("user", "secret"))
    try:
        assert trace_context() == {}
        with tracer.start_as_current_span("request"):
            assert list(trace_context()) == ["traceparent"]
    finally:
        context.detach(token)


def test_the_core_by_itself_makes_nothing_of_the_context(spans, settings, caplog):
    settings.STATICHART_TIMERS = deliveries()
    caplog.set_level(logging.DEBUG, "statichart_timers")
    with tracer.start_as_current_span("request"):
        slot = trace_context()
    job = scripted("s", ["throw"], caller_context=slot)
    fire()
    assert [span.name for span in spans()] == ["request"]
    assert fresh(job).effect.caller_context == slot
    assert "boom" in caplog.text
    assert slot["traceparent"] not in caplog.text + fresh(job).last_error


@pytest.mark.parametrize(("event", "sizes"), [("many", [3]), ("one", [1, 1, 1])])
def test_a_batch_has_a_span_for_each_call_with_a_link_for_each_timer(spans, settings, event, sizes):
    traced = settings.STATICHART_TIMERS["DELIVERIES"]["default"]
    settings.STATICHART_TIMERS = {"DELIVERIES": {"bulk": {**traced, "BATCH": 10}}}
    origins = []
    for _ in range(3):
        with tracer.start_as_current_span("request") as request:
            Coupon.objects.create().timers.arm(event, after="0s", caller_context=trace_context())
        origins.append(request.get_span_context().span_id)
    fire()
    calls = spans()[3:]
    assert {span.name for span in calls} == {f"timer {event}"}
    assert [span.attributes.get("timer.batch_size", 1) for span in calls] == sizes
    assert [origin for span in calls for origin in linked(span)] == origins


@pytest.mark.parametrize("target", ["row", "function"])
def test_occurrences_and_failure_steps_link_to_the_trace_that_armed_them(
    spans, timer_clock, target
):
    timer_clock.raise_errors = False
    with tracer.start_as_current_span("request") as request:
        options = {"every": "1h", "caller_context": trace_context()}
        if target == "row":
            Plan.objects.create().will(["decline"]).timers.arm("charge", **options)
        else:
            nudge.arm("key", data=[["decline"]], **options)
    timer_clock.advance("2h")
    attempts = spans()[1:]
    assert [span.status.is_ok for span in attempts] == [False, True] * 2
    assert [linked(span) for span in attempts] == [[request.get_span_context().span_id]] * 4


def whose():
    return current_timer().pk, trace.get_current_span().attributes["timer.id"]


@timer_function(atomic=False)
def waits(key, event):
    time.sleep(0.1)
    return whose()


@timer_function(atomic=False)
async def awaits(key, event):
    await asyncio.sleep(0.1)
    return whose()


@pytest.mark.django_db(transaction=True)
def test_long_functions_that_run_side_by_side_each_have_their_own_timer_and_span(spans):
    jobs = [function.arm(key, after="0s") for key in "abc" for function in (waits, awaits)]
    fire()
    assert [fresh(job).result for job in jobs] == [(job.pk, job.pk) for job in jobs]
    assert ({fresh(job).runner for job in jobs}, len(spans())) == ({"thread", "async"}, 6)
