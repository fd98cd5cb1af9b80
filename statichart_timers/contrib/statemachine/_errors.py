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


class EndlessChart(ChartError):
    """Machines have passed a limit on nesting or on messages. A timer fails at once on it."""


class UnhandledFailure(ChartError):
    """An invocation has failed, and no transition takes that. A timer fails at once on it."""

    #: That of the invocation.
    visit = ""


class ContentError(Exception):
    """An error in SCXML content. It is an `error.execution`, which a chart is free to ignore."""

    def __init__(self, message: str, send_id: str | None = None) -> None:
        super().__init__(message)
        self.send_id = send_id


class CannotInvoke(Exception):
    """An `error.execution` that becomes a `ChartError` if no transition takes it."""
