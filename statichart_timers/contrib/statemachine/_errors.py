class ChartError(Exception):
    """A chart cannot run on durable timers, or a stored machine no longer fits its chart.

    It never becomes an `error.execution` event, so no chart can swallow it.
    """
