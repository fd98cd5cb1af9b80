"""Making sure that the host's error tracker and tracer hear from a process that fires timers."""

import sys
import threading

from django.apps import apps

from .._worker import reporting

_LONGEST_FLUSH = 2.0  # seconds. A collector that is down must not hold up a stop or a recycle.


def use_error_reporter() -> None:
    """Send this process's failed attempts to `Q_CLUSTER["error_reporter"]`, if there is one."""
    if apps.is_installed("django_q"):  # `timers_fire` can do without it
        from django_q.conf import error_reporter

        reporting.error_tracker = error_reporter.report if error_reporter else None


def flush() -> None:
    """Send the spans and error events that are still buffered. Their SDKs rely on `atexit`."""
    flushes = []
    if trace := sys.modules.get("opentelemetry.trace"):
        flushes.append(getattr(trace.get_tracer_provider(), "force_flush", None))
    if sentry := sys.modules.get("sentry_sdk"):
        flushes.append(sentry.flush)
    threads = [threading.Thread(target=each, daemon=True) for each in flushes if each]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(_LONGEST_FLUSH)
