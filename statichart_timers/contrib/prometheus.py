"""The figures of `statichart_timers.status` as Prometheus gauges."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from django.db import connections

try:
    from prometheus_client.core import GaugeMetricFamily
    from prometheus_client.registry import Collector
except ImportError as error:
    raise ImportError(
        "TimerCollector needs prometheus-client. Install statichart-timers[prometheus]."
    ) from error

from ..models import TimerJob
from ..status import Status, get_status

__all__ = ["TimerCollector"]

_GAUGES = {
    "pending": "Timers that have yet to fire.",
    "overdue": "Pending timers that are due, and wait only for a worker.",
    "retrying": "Pending timers whose last attempt went wrong.",
    "suspended": "Pending timers that are held until they are resumed.",
    "executing": "Timers that are being delivered.",
    "failed": "Timers that have failed for good, and are not dismissed.",
    "paused": "Pending timers that are due, and wait for a paused delivery.",
    "held": "Pending timers that are due, and wait for a delivery's RATE or CONCURRENCY.",
    "lag_seconds": "How long the oldest overdue timer has waited.",
}
#: A search for stuck rows that takes over a second is repeated only after so many times as long.
_REST = 50


class TimerCollector(Collector):
    """A Prometheus collector with gauges for each queue: `registry.register(TimerCollector())`.

    Each scrape queries each of `databases`. The default is the router's write database.
    """

    def __init__(self, *databases: str) -> None:
        for database in databases:
            if database not in list(connections):
                raise ValueError(f"{database!r} is not in DATABASES: {list(connections)}.")
        self._databases = databases or (None,)
        self._stuck: dict[str, int] = {}
        self._next_search = 0.0

    def describe(self) -> Iterator[GaugeMetricFamily]:
        """Without this, registering the collector would query the database."""
        for name, meaning in _GAUGES.items():
            yield GaugeMetricFamily(
                f"statichart_timers_{name}", meaning, labels=["database", "queue"]
            )
        meaning = "Workflows that wait for an invocation which will never end."
        yield GaugeMetricFamily("statichart_timers_stuck", meaning, labels=["database"])

    def collect(self) -> Iterator[GaugeMetricFamily]:
        """Query the databases, and give the gauges. The registry calls this at each scrape."""
        # The caller may be a request, an event loop or the client's own server, where nobody
        # would close a connection. A thread of our own suits them all.
        with ThreadPoolExecutor(1) as thread:
            statuses = thread.submit(self._read).result()
        *of_queues, stuck = self.describe()
        for name, gauge in zip(_GAUGES, of_queues, strict=True):
            for database, status in statuses.items():
                for queue, figures in status.queues.items():
                    values = {**vars(figures), "lag_seconds": figures.lag.total_seconds()}
                    gauge.add_metric([database, queue], values[name])
            yield gauge
        for database, count in self._stuck.items():
            stuck.add_metric([database], count)
        yield stuck

    def _read(self) -> dict[str, Status]:
        try:
            selections = [TimerJob.objects.using(database) for database in self._databases]
            statuses = {timers.db: get_status(timers) for timers in selections}
            if (began := time.monotonic()) >= self._next_search:
                self._stuck = {database: status.stuck for database, status in statuses.items()}
                took = time.monotonic() - began
                self._next_search = began + took * _REST if took > 1 else 0.0
            return statuses
        finally:
            connections.close_all()
