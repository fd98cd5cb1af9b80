from reprlib import repr as brief
from typing import NoReturn

from statemachine import State

from .._errors import ChartError
from .._interpreter.chart import Chart


class Undo:
    """For `State(invoke=...)`: run the undo of each function that has returned, newest first.

        undoing = State(invoke=Undo())

    It first waits for those that are still running. With `since`, a state or its id, it goes back
    only to the latest entry into that state.
    """

    def __init__(self, *, since: str | State | None = None) -> None:
        if not (since is None or isinstance(since, str | State)):
            raise ChartError(f"since must be a state or its id, not {brief(since)}.")
        self._since = since

    def __repr__(self) -> str:
        return "Undo()" if self._since is None else f"Undo(since={self._since_id!r})"

    def run(self, context: object) -> NoReturn:
        """python-statemachine knows an invoke handler by this method. Only a row can have one."""
        raise ChartError(f"{self!r} works only in the chart of a ChartModel.")

    @property
    def _since_id(self) -> str | None:
        return self._since.id if isinstance(self._since, State) else self._since

    def _check(self, chart: Chart) -> None:
        if self._since is not None and self._since_id not in chart.states:
            raise ChartError(f"{self!r} names a state that {chart.name} does not have.")
