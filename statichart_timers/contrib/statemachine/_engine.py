"""python-statemachine's engine, with two changes.

A delayed send or a cancel becomes an effect, where the library would block until it is due. And an
error that no transition handles gets out, where the library would drop it.
"""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from traceback import walk_tb
from typing import Any

from django.db import Error as DatabaseError
from statemachine import StateChart
from statemachine.engines.sync import SyncEngine
from statemachine.event_data import TriggerData
from statemachine.exceptions import TransitionNotAllowed

from statichart_timers import Cancel, InvalidTimer, SendDelayed

from ._delays import python_delay
from ._effects import Effect, as_data
from ._enums import name_of
from ._errors import CannotInvoke, ChartError, ContentError

logger = logging.getLogger("statichart_timers.statemachine")

# A chart that never comes to rest would hold its row's lock for ever.
MOST_MICROSTEPS = 10_000


@dataclass
class Progress:
    """What a machine has counted. Its fields are stored by name."""

    sends: int = 0  # the last ordinal
    ids: int = 0  # how many ids `idlocation` has asked for


class Engine(SyncEngine):
    def __init__(
        self, scope: str, progress: Progress, row: object, on_start: Callable[[], bool]
    ) -> None:
        # The library's own __init__ runs in `attach`, because there is no machine yet.
        self.scope = scope
        self.progress = progress
        self.row = row
        self._on_start = on_start
        #: The machine's constructor is running again. Drop what it sends: it sent that before.
        self.restoring = False
        #: The event of the timer that is being delivered.
        self.fired: TriggerData | None = None
        self.effects: list[Effect] = []
        self.transitions_taken = 0
        self._thread: int | None = None
        self._caller_context: Any = None
        self._unhandled: list[BaseException] = []
        self._microsteps = 0

    def attach(self, machine: StateChart[Any]) -> "Engine":
        super().__init__(machine)
        return self

    @property
    def is_stepping(self) -> bool:
        return self._thread == threading.get_ident()

    @contextmanager
    def step(self, caller_context: Any) -> Iterator[None]:
        self._thread, self._caller_context = threading.get_ident(), caller_context
        self._microsteps = 0
        try:
            yield
            if self._unhandled:  # the machine ended first, or its handler of errors failed
                raise _for_the_caller(self._unhandled[0])
        finally:
            self._thread = self._caller_context = self.fired = None
            self._unhandled.clear()

    def start(self, **kwargs: Any) -> None:
        if self._on_start():
            super().start(**kwargs)  # type: ignore[no-untyped-call]

    def processing_loop(self) -> Any:
        return None if self.restoring else super().processing_loop()  # type: ignore[no-untyped-call]

    # Delayed sends.

    def put(self, trigger_data: TriggerData, internal: bool = False) -> None:
        if self.restoring:
            return
        self._require_step(f"Event {str(trigger_data.event)!r}")
        event = trigger_data.event
        trigger_data.send_id = name_of(trigger_data.send_id)
        if event == "error.execution":
            self._note(trigger_data.kwargs.get("error"))
        if event and event.delay and self.running:
            self.effects.append(self._delayed(trigger_data, python_delay(event.delay, event)))
        else:
            super().put(trigger_data, internal)

    def cancel_event(self, send_id: str) -> None:
        if self.restoring:
            return
        send_id = name_of(send_id)
        self._require_step(f"The cancel of {send_id!r}")
        super().cancel_event(send_id)
        with suppress(InvalidTimer):  # no timer can have such an id
            self.effects.append(Cancel(send_id))

    def _delayed(self, trigger: TriggerData, delay_ms: int) -> SendDelayed:
        self.progress.sends += 1
        named = trigger.send_id is not None
        try:
            return SendDelayed(
                event=str(trigger.event),
                delay_ms=delay_ms,
                send_id=trigger.send_id if named else f"_send.{self.progress.sends}",  # type: ignore[arg-type]
                ordinal=self.progress.sends,
                data=as_data(trigger.args, trigger.kwargs),
                caller_context=self._caller_context,
                id_from_author=named,
            )
        except InvalidTimer as error:
            raise ChartError(f"Event {str(trigger.event)!r} cannot be delayed: {error}") from None

    def _require_step(self, what: str) -> None:
        if not self.is_stepping:
            raise ChartError(
                f"{what} reached the machine of {self.scope!r} outside a step, and would be lost. "
                "Call send() on its row or its session."
            )

    # Stepping.

    def microstep(self, transitions: list[Any], trigger_data: TriggerData) -> Any:
        self.transitions_taken += 1
        return super().microstep(transitions, trigger_data)

    def select_eventless_transitions(self, trigger_data: TriggerData) -> Any:
        self._microsteps += 1
        if self._microsteps > MOST_MICROSTEPS:
            raise ChartError(
                f"The machine of {self.scope!r} has not come to rest after {MOST_MICROSTEPS} "
                f"microsteps, in {[state.id for state in self.sm.configuration]}. Look for a loop "
                "of eventless transitions, errors or undelayed sends."
            )
        return super().select_eventless_transitions(trigger_data)

    def _get_args_kwargs(self, *args: Any, **kwargs: Any) -> Any:
        for_callbacks = super()._get_args_kwargs(*args, **kwargs)
        for_callbacks[1]["caller_context"] = self._caller_context
        return for_callbacks

    def _take_external_event(self, external_event: TriggerData) -> Any:
        try:
            return super()._take_external_event(external_event)
        except TransitionNotAllowed as error:
            # A strict machine raises for a timer of a state that it has left. No retry can help.
            if self.fired and error.event is self.fired.event:
                return self._sentinel
            raise

    # Errors.

    def select_transitions(self, trigger_data: TriggerData) -> Any:
        transitions = super().select_transitions(trigger_data)
        error = trigger_data.kwargs.get("error")
        is_error = trigger_data.event in ("error.execution", "error.communication")
        if is_error and isinstance(error, Exception):
            if error not in self._unhandled:
                if not transitions:
                    logger.warning("The chart of %r does not handle %r.", self.scope, error)
            elif transitions:
                self._unhandled.remove(error)
            else:
                raise _for_the_caller(error)
        return transitions

    def _send_error_execution(self, error: Exception, trigger_data: TriggerData) -> None:
        if trigger_data.event == "error.execution":  # the library drops this error, with no `put`
            self._note(error)
        super()._send_error_execution(error, trigger_data)

    def _note(self, error: object) -> None:
        """The library has caught `error`, and is making an event of it."""
        if isinstance(error, DatabaseError | ChartError):
            raise error
        if not isinstance(error, Exception):
            return
        if not _is_from_scxml_content(error):
            self._unhandled.append(error)
        elif isinstance(error.__cause__, DatabaseError):  # <foreach> and <param> wrap theirs
            raise error.__cause__


def _for_the_caller(error: BaseException) -> BaseException:
    return ChartError(str(error)) if isinstance(error, CannotInvoke) else error


def _is_from_scxml_content(error: Exception) -> bool:
    """All content runs through this module of the library, and no Python callback does."""
    if isinstance(error, ContentError):
        return True
    frames = walk_tb(error.__traceback__)
    return any(frame.f_globals.get("__name__") == "statemachine.io.actions" for frame, _ in frames)
