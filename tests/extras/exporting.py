"""The SDK as the guide to tracing sets it up, in a cluster that writes its spans to a file."""

from django.apps import AppConfig
from django.conf import settings
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter


class Exporting(AppConfig):
    name = "tests.extras"

    def ready(self):
        exporter = ConsoleSpanExporter(out=open(settings.SPANS_FILE, "a"))  # noqa: SIM115
        provider = TracerProvider()
        # Only the flush at a worker's exit can export a span within the test.
        provider.add_span_processor(BatchSpanProcessor(exporter, schedule_delay_millis=600_000))
        trace.set_tracer_provider(provider)
