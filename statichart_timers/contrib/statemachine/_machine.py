"""One running machine: an instance of a chart, fitted with our engine."""

from collections.abc import Callable, Collection, Mapping
from enum import Enum
from functools import partial
from inspect import signature
from typing import Any

from statemachine import Event as ChartEvent
from statemachine import StateChart
from statemachine.event import BoundEvent
from statemachine.model import Model

from statichart_timers import Discarded, Event, Snooze

from ._charts import ChartClass, is_scxml, refuse_unstorable_callbacks
from ._delays import python_delay
from ._effects import Effect, as_arguments
from ._engine import Engine, Progress
from ._enums import event_name
from ._errors import ChartError
from ._invoking import Arrival, InvokingEngine
from ._scxml import ScxmlEngine

#: The instance's attributes that stand in for methods of its class. A subclass would not do: the
#: library drops the delays of inherited events.
HOOKS = ("_add_listener", "_build_configuration", "_get_engine", "send")


class Machine:
    """`row` is the model of a chart class, and a listener of an SCXML chart.

    Its attributes named in `hidden` are never taken for callbacks.
    """

    def __init__(
        self,
        chart: ChartClass,
        scope: str,
        progress: Progress,
        row: object = None,
        hidden: Collection[str] = (),
    ) -> None:
        self.chart = chart
        self.row = row
        self._hidden = hidden
        engine_class = ScxmlEngine if is_scxml(chart) else InvokingEngine
        self.engine: InvokingEngine = engine_class(scope, progress, row, self._on_start)
        self.instance: StateChart[Any] = chart.__new__(chart)
        vars(self.instance).update(
            {name: getattr(self, f"_hook_{name.lstrip('_')}") for name in HOOKS}
        )

    def start(self, caller_context: Any = None, **options: Any) -> None:
        """Run the chart's constructor, which enters the initial states."""
        if self.row is not None and is_scxml(self.chart):
            options["listeners"] = [self.row]
        elif self.row is not None and "model" in signature(self.chart.__init__).parameters:
            options["model"] = self.row
        try:
            signature(self.chart.__init__).bind(self.instance, **options)
        except TypeError as error:
            raise ChartError(
                f"{self.chart.name}.__init__ cannot be called with {sorted(options)}: {error}. "
                "A stored machine gets no argument but `model`, which is its row."
            ) from None
        with self.engine.step(caller_context):
            self.chart.__init__(self.instance, **options)

    def build_only(self) -> None:
        """Run the constructor, without entering a state or sending anything."""
        self.engine.restoring = True
        self.start()
        self.engine.restoring = False

    def send(
        self,
        event: str | Enum,
        args: tuple[Any, ...],
        kwargs: Mapping[str, Any],
        caller_context: Any,
    ) -> bool:
        """Take a step, and return whether it held a transition. Inside a step, only queue."""
        event = event_name(event, self.chart)
        if not isinstance(event, str) or not event:
            raise TypeError(f"event must be the name of an event, not {event!r}.")
        if self.engine.is_stepping:
            self.instance.send(event, *args, **kwargs)
            return False
        before = self.engine.transitions_taken
        with self.engine.step(caller_context):
            self.instance.send(event, *args, **kwargs)
        return self.engine.transitions_taken > before

    def fire(self, event: Event) -> None:
        """Take the step of a timer. `send` would apply the event's declared delay once more."""
        self._take(self._arrival(event), event.caller_context)

    def _arrival(self, event: Event) -> Arrival:
        args, kwargs = as_arguments(event.data)
        name = next((each.name for each in self.chart._events if each == event.name), event.name)
        bound = BoundEvent(id=event.name, name=name, _sm=self.instance)
        return Arrival(
            self.instance,
            bound,
            event.send_id,
            args=tuple(args),
            kwargs=kwargs,
            origin=event.origin,
        )

    def _take(self, arrival: Arrival, caller_context: Any) -> None:
        with self.engine.step(caller_context):
            self.engine.fired = arrival
            self.engine.put(arrival)
            self.engine.processing_loop()

    def take_effects(self) -> list[Effect]:
        effects, self.engine.effects = self.engine.effects, []
        return effects

    @property
    def states(self) -> list[str]:
        """In the order of entry, which settles conflicts between a chart class's regions."""
        return [state.id for state in self.instance.configuration]

    @property
    def status(self) -> str:
        return "active" if self.engine.running else "done"

    def _on_start(self) -> bool:
        """Called within the constructor. Return whether to enter the initial states."""
        return not self.engine.restoring

    def _take_answer(self, answer: Snooze | Discarded, callback: str) -> None:
        """A callback has returned what a `@timer_handler` may return."""
        raise ChartError(
            f"The callback {callback!r} of {self.chart.name} returned {answer!r}, which works "
            "only when a timer fires on a ChartModel's row. To try again later, call "
            "send(event, delay=...) on the machine."
        )

    def _call_and_check(
        self, callback: Callable[..., Any], name: str, /, *args: Any, **kwargs: Any
    ) -> Any:
        result = callback(*args, **kwargs)
        if not isinstance(result, Snooze | Discarded):
            return result
        self._take_answer(result, name)
        return None  # from a guard, that is a "no"

    def _hook_get_engine(self) -> Engine:
        return self.engine.attach(self.instance)

    def _hook_build_configuration(self) -> Any:
        instance = self.instance
        if self.row is not None and type(instance.model) is Model and not is_scxml(self.chart):
            instance.model = self.row  # the chart's own constructor did not pass it on
        if is_scxml(self.chart) and type(instance.model) is Model:
            del instance.model.state
        if instance.model is self.row or is_scxml(self.chart):
            instance.state_field = "_chart_configuration"  # a field or a <data> may be `state`
        return self.chart._build_configuration(instance)

    def _hook_add_listener(self, listeners: Any, **options: Any) -> Any:
        for listener in listeners.items:
            if listener.obj is self.row:
                listener.all_attrs.difference_update(self._hidden)
        self.chart._add_listener(self.instance, listeners, **options)
        refuse_unstorable_callbacks(self.instance, has_row=self.row is not None)
        # The library drops most results, and would take a guard's `Snooze` for "true".
        for callbacks in self.instance._callbacks._registry.values():
            for each in callbacks:
                if getattr(each._callback, "func", None) != self._call_and_check:
                    each._callback = partial(self._call_and_check, each._callback, str(each))
        return self.instance

    def _hook_send(self, event: str, *args: Any, delay: Any = None, **kwargs: Any) -> Any:
        event = event_name(event, self.chart)
        if delay is not None:
            kwargs["delay"] = python_delay(delay, event)
        if isinstance(getattr(self.instance, event, None), ChartEvent | None):
            return self.chart.send(self.instance, event, *args, **kwargs)
        # The library would take a state or a method of that name for the event's declaration.
        options = {name: kwargs.pop(name) for name in ("delay", "internal") if name in kwargs}
        return BoundEvent(id=event, name=event, _sm=self.instance, **options)(*args, **kwargs)
