"""What a state invokes, whether a chart class or an SCXML file has declared it."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Literal
from uuid import uuid4

from statemachine import State, StateChart
from statemachine.contrib.timeout import _Timeout

from statichart_timers import InvalidTimer, TimerFunction, parse_duration

from ._child import Child
from ._enums import event_name
from ._errors import ChartError
from ._family import Family
from ._links import Invocation
from ._messages import DONE


@dataclass
class Start:
    """One invocation that is about to start."""

    family: Family
    state: str
    position: int
    caller_context: Any

    def __post_init__(self) -> None:
        self.visit = uuid4().hex[:16]
        self.id = f"{self.state}.{self.visit}"

    def _invocation(self, kind: Literal["function", "child", "timeout"], target: str) -> Invocation:
        return Invocation(self.visit, self.id, self.state, self.position, kind, target)

    def function(self, function: TimerFunction[Any], data: Any = None) -> None:
        invocation = self._invocation("function", function.name)
        self.family.start_function(invocation, function, data, self.caller_context)

    def child(self, row: Any, values: dict[str, Any]) -> None:
        self.family.start_child(self._invocation("child", ""), row, values, self.caller_context)

    def timeout(self, after: timedelta, event: str) -> None:
        self.family.start_timeout(self._invocation("timeout", event), after, self.caller_context)

    def declared(self, handler: Any, chart: type[StateChart[Any]]) -> None:
        """Start one of `handlers_of`."""
        if isinstance(handler, TimerFunction):
            self.function(handler)
        elif isinstance(handler, Child):
            self.child(handler._new_row(self.family.row), {})
        else:
            self.timeout(_duration(handler), str(event_name(handler.on, chart) or DONE))


def handlers_of(machine: StateChart[Any], state: State) -> list[Any]:
    """The `invoke=` of a chart class's state. One that cannot be stored is a `ChartError`."""
    if state.invoke.key not in machine._callbacks:
        return []
    handlers = []
    for callback in machine._callbacks[state.invoke.key]:
        handler = getattr(callback.meta.func, "_invoke_handler", callback.meta.func)
        if not isinstance(handler, TimerFunction | Child | _Timeout):
            name = getattr(handler, "__name__", handler)
            raise ChartError(
                f"State {state.id!r} of {machine.name} invokes {name!r}, which would run in a "
                "thread and cannot be stored. Invoke a @timer_function, a Child or a timeout(), "
                "or a list of them."
            )
        if isinstance(handler, Child):
            handler._model_class()
        elif isinstance(handler, _Timeout):
            _duration(handler)
        handlers.append(handler)
    return handlers


def _duration(timeout: _Timeout) -> timedelta:
    try:
        return parse_duration(timedelta(seconds=timeout.duration), field="its duration")
    except (InvalidTimer, OverflowError, ValueError) as error:
        raise ChartError(f"{timeout!r}: {error}") from None
