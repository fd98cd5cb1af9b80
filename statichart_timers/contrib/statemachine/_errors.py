from statichart_timers import Snooze


class ChartError(Exception):
    """A chart cannot run on durable timers, or a stored machine no longer fits its chart.

    It never becomes an `error.execution` event, so no chart can swallow it.
    """


class Snoozed(ChartError):
    """Stops the step of a timer whose callback has returned `answer`."""

    def __init__(self, answer: Snooze) -> None:
        super().__init__(answer)
        self.answer = answer
