"""One machine in memory: the interpreter, and the instance that callbacks get as `self`.

The instance is of a subclass of the chart's class. The library's constructor and its public methods
run as they are, and find a `Run` where they expect their engine.
"""

import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from enum import Enum
from functools import lru_cache
from inspect import Signature, signature
from typing import Any

from statemachine import Event as DeclaredEvent
from statemachine import StateChart
from statemachine.configuration import Configuration
from statemachine.dispatcher import Listener
from statemachine.event import BoundEvent
from statemachine.event_data import TriggerData
from statemachine.exceptions import InvalidStateValue, TransitionNotAllowed
from statemachine.model import Model
from statemachine.orderedset import OrderedSet
from statemachine.state import InstanceState

from statichart_timers import Discarded, Snooze

from .._enums import event_name, name_of
from .._errors import ChartError, Snoozed
from .callbacks import Callbacks, Names
from .chart import Chart, Expr, State, Transition
from .content import python_delay
from .datamodel import Datamodel
from .ecmascript import EcmascriptDatamodel
from .machine import Event, Machine
from .python import PythonDatamodel
from .step import INITIAL, Interpreter, Outside

#: The instance's attributes that are not the chart's own variables.
LIBRARY_ATTRIBUTES = {
    *("model", "state_field", "start_configuration_values"),
    *("_callbacks", "_config", "_engine", "_listeners"),
}


class Run:
    """`row` is the model of a chart class, and a listener of an SCXML chart.

    Its attributes named in `hidden` are never taken for callbacks.
    """

    def __init__(
        self,
        chart: Chart,
        machine: Machine,
        outside: Outside,
        row: object = None,
        hidden: Collection[str] = (),
    ) -> None:
        self.chart, self.machine, self.row, self._hidden = chart, machine, row, hidden
        self.outside = outside
        self.instance: Any = chart.declared.__new__(chart.declared)
        vars(self.instance)["_engine"] = self
        self.views = _Views(self.instance)
        self.callbacks = Callbacks(self)
        datamodels = {"python": lambda: PythonDatamodel(row), "ecmascript": EcmascriptDatamodel}
        self.datamodel: Datamodel = datamodels.get(chart.datamodel or "", Datamodel)()
        self.interpreter = Interpreter(chart, machine, self.datamodel, self.callbacks, outside)
        #: Whether a callback may answer the timer that is being delivered, and what one has said.
        self.may_answer = False
        self.discarded: Discarded | None = None
        #: The posted events that this step has discarded, for the history.
        self.unexpected: list[str] = []
        #: The step was for a posted event, and no state has taken it.
        self.has_passed_over = False
        #: Called within the constructor, before the machine starts.
        self.on_constructed: Callable[[], None] = lambda: None
        self._thread: int | None = None
        self._is_rebuilding = False
        self._has_own_model = False
        self._given: Mapping[str, Any] = {}

    @property
    def is_stepping(self) -> bool:
        return self._thread == threading.get_ident()

    @contextmanager
    def step(self, caller_context: Any) -> Iterator[None]:
        self._thread, self.outside.caller_context = threading.get_ident(), caller_context
        self.datamodel.begin_step()
        try:
            yield
        finally:
            self._thread = self.callbacks.shown = None
            self.write_state_field()

    def construct(
        self, caller_context: Any, given: Mapping[str, Any], options: Mapping[str, Any]
    ) -> None:
        """Run the chart's constructor, which starts the machine."""
        parameters, options = _signature(self.chart.declared), dict(options)
        if self.row is not None and self.chart.datamodel:
            options["listeners"] = [self.row]
        elif self.row is not None and "model" in parameters.parameters:
            options["model"] = self.row
        try:
            if not self._is_rebuilding or self.chart.declared.__init__ is not StateChart.__init__:
                parameters.bind(self.instance, **options)
        except TypeError as error:
            raise ChartError(
                f"{self.chart.name}.__init__ cannot be called with {sorted(options)}: {error}. "
                "A stored machine gets no argument but `model`, which is its row."
            ) from None
        self._given = given
        with self.step(caller_context):
            self.instance.__init__(**options)

    def rebuild(self) -> None:
        """Run the constructor again. Drop what it sends: it has sent that before."""
        self._is_rebuilding = True
        self.construct(None, {}, {})
        self._is_rebuilding = False

    def send(
        self,
        event: str | Enum,
        args: tuple[Any, ...],
        kwargs: Mapping[str, Any],
        caller_context: Any,
    ) -> bool:
        """Take a step, and return whether it held a transition. Inside a step, only queue."""
        event = event_name(event, self.chart.declared)
        if not isinstance(event, str) or not event:
            raise TypeError(f"event must be the name of an event, not {event!r}.")
        if self.is_stepping:
            self.instance.send(event, *args, **kwargs)
            return False
        before = len(self.interpreter.taken)
        with self.step(caller_context):
            self.instance.send(event, *args, **kwargs)
        return len(self.interpreter.taken) > before

    def fire(self, event: Event, caller_context: Any, target: str | None = None) -> None:
        """Take the step of a timer. `send` would apply the event's declared delay once more."""
        event.is_fired = True
        with self.step(caller_context):
            if target:
                self.interpreter.send(event, target)
            else:
                self.interpreter.external_queue.append(event)
            self.interpreter.main_event_loop()

    def take_answer(self, answer: Snooze | Discarded, callback: str) -> None:
        """A callback has returned what a `@timer_handler` may return."""
        if not self.may_answer:
            raise ChartError(
                f"The callback {callback!r} of {self.chart.name} returned {answer!r}, which works "
                "only when a timer fires on a ChartModel's row. To try again later, call "
                "send(event, delay=...) on the machine."
            )
        if isinstance(answer, Snooze):
            raise Snoozed(answer)
        self.discarded = answer

    def declared_event(self, name: str) -> DeclaredEvent | None:
        event = getattr(self.chart.declared, name, None)
        return event if isinstance(event, DeclaredEvent) else None

    # The active states, as the library has them.

    def views_of(self, states: Iterable[State]) -> OrderedSet[Any]:
        return OrderedSet(self.views[state.declared.value] for state in states)

    @property
    def state_value(self) -> Any:
        """What the library keeps in a model's `state`: nothing, a value, or a set of them."""
        shown = self.callbacks.shown
        states = self.interpreter.configuration if shown is None else shown
        values = [state.declared.value for state in states]
        return OrderedSet(values) if len(values) > 1 else next(iter(values), None)

    @state_value.setter
    def state_value(self, value: Any) -> None:
        values = () if value is None else value if isinstance(value, OrderedSet | set) else [value]
        self.interpreter.configuration = dict.fromkeys(self._states_of(values))
        self.machine.states = [state.id for state in self.interpreter.configuration]

    def write_state_field(self) -> None:
        """A model that is no row shows the active states, as it does in the library."""
        if self._has_own_model:
            setattr(self.instance.model, self.instance.state_field, self.state_value)

    def _states_of(self, values: Iterable[Any]) -> list[State]:
        try:
            return [self.chart.states[self.instance.states_map[each].id] for each in values]
        except KeyError:
            raise InvalidStateValue(values) from None  # type: ignore[no-untyped-call]

    # The library's constructor calls these, in this order.

    def build_configuration(self) -> Configuration:
        instance = self.instance
        if isinstance(self.datamodel, PythonDatamodel):
            if type(instance.model) is Model:
                del instance.model.state
            self.datamodel.values = vars(instance.model)
        elif self.chart.datamodel:
            instance.model = _Variables(self.datamodel)
        elif self.row is not None and type(instance.model) is Model:
            instance.model = self.row  # the chart's own constructor did not pass it on
        return Configuration(self.views, self, "state_value", instance.states_map)

    def register_callbacks(self, others: list[object]) -> None:
        instance = self.instance
        instance._listeners.update({id(each): each for each in others})
        objects = others if self.chart.datamodel else [instance, instance.model, *others]

        def listener(each: Any) -> Listener:
            if each is instance or each is self.row:
                hidden = self._hidden if each is self.row else instance._protected_attrs
                return Listener(each, Names(each, hidden), str(id(each)))  # type: ignore[arg-type]
            return Listener.from_obj(
                each, {instance.state_field} if each is instance.model else None
            )

        self.callbacks.add_listeners(map(listener, objects))
        kinds = tuple(each if isinstance(each, type) else type(each) for each in objects)
        if kinds not in instance._checked_with:
            self.callbacks.check(self.chart.states.values())
            instance._checked_with.add(kinds)

    def start(self, **kwargs: Any) -> None:
        self.on_constructed()
        instance, root = self.instance, self.chart.root
        self._has_own_model = not (self.chart.datamodel or instance.model is self.row)
        if self._is_rebuilding:
            return
        held = getattr(instance.model, instance.state_field, None) if self._has_own_model else None
        if held is not None:
            self.machine.status, self.state_value = "active", held  # it goes on from there
            self.interpreter.main_event_loop()
            return
        targets = self._states_of(instance.start_configuration_values)
        initial = Transition(root, targets or (root.initial.targets if root.initial else ()))
        self.interpreter.interpret(initial, Event(INITIAL, kwargs=kwargs), self._given)

    # The instance's public methods call these.

    @property
    def running(self) -> bool:
        return self.machine.status != "done"

    def put(self, trigger: TriggerData, internal: bool = False) -> None:
        name = str(trigger.event)
        if not self._takes(f"Event {name!r}"):
            return
        if not (self.running or self.instance.allow_event_without_transition):
            raise TransitionNotAllowed(trigger.event, self.instance.configuration)
        event = Event(name, trigger.args, trigger.kwargs, send_id=name_of(trigger.send_id))
        if internal and self.interpreter.is_busy:
            event.type = "internal"
        self.interpreter.send(event, None, python_delay(getattr(trigger.event, "delay", 0), name))

    def cancel_event(self, send_id: str) -> None:
        if self._takes(f"The cancel of {send_id!r}"):
            self.interpreter.cancel(name_of(send_id))

    def processing_loop(self) -> None:
        if not self._is_rebuilding:
            self.interpreter.main_event_loop()

    def activate_initial_state(self) -> None:
        """The constructor has done that."""

    def enabled_events(self, *args: Any, **kwargs: Any) -> list[Any]:
        instance, enabled = self.instance, {}
        for state in instance.configuration:
            for transition in state.transitions:
                for name in transition.events:
                    event = getattr(instance, name)
                    known = {"machine": instance, "model": instance.model, "event": event}
                    known |= {"source": transition.source, "target": transition.target}
                    known |= {"state": state, "transition": transition}
                    if self.callbacks.guards_pass(transition, args, kwargs | known):
                        enabled[name] = event
        return list(enabled.values())

    def add_listeners(self, listeners: Iterable[Listener]) -> None:
        if self.row is not None and self.interpreter.is_busy:
            raise ChartError(
                f"A callback of {self.chart.name} calls add_listener(), and that listener would "
                "be gone by the next step. Name it in the chart's `listeners`."
            )
        self.callbacks.add_listeners(listeners)

    def _takes(self, what: str) -> bool:
        if not self.is_stepping:
            raise ChartError(
                f"{what} reached the machine of {self.interpreter.scope!r} outside a step, and "
                "would be lost. Call send() on its row or its session."
            )
        return not self._is_rebuilding


class _Instance:
    """Comes before the chart's own class among the bases of the instance."""

    _engine: Run

    def _build_configuration(self) -> Configuration:
        return self._engine.build_configuration()

    def _register_callbacks(self, listeners: list[object]) -> None:
        self._engine.register_callbacks(listeners)

    def _add_listener(self, listeners: Any, **_: Any) -> Any:
        self._engine.add_listeners(listeners.items)
        return self

    def _get_engine(self) -> Run:
        return self._engine

    @property
    def history_values(self) -> dict[str, list[Any]]:
        remembered = self._engine.interpreter.history_value.items()
        return {key: list(self._engine.views_of(states)) for key, states in remembered}

    @history_values.setter
    def history_values(self, empty: object) -> None:
        """The library's constructor sets it."""

    def send(self, event: str, *args: Any, delay: Any = None, **kwargs: Any) -> Any:
        run, instance = self._engine, self._engine.instance
        event = event_name(event, run.chart.declared)
        if delay is not None:
            kwargs["delay"] = python_delay(delay, event)
        # The library would take a state or a method of that name for the event's declaration, and
        # drop an SCXML event's keywords that are called `source` or `target`.
        if not run.chart.datamodel and (run.declared_event(event) or not hasattr(self, event)):
            return super().send(event, *args, **kwargs)  # type: ignore[misc]
        delay, is_internal = kwargs.pop("delay", 0), bool(kwargs.pop("internal", False))
        bound = BoundEvent(id=event, name=event, delay=delay, internal=is_internal, _sm=instance)
        send_id = kwargs.pop("send_id", None)
        run.put(TriggerData(instance, bound, send_id, args=args, kwargs=kwargs), is_internal)
        return run.processing_loop()


def instance_class(chart: type[StateChart[Any]], name: str, attributes: Mapping[str, Any]) -> Any:
    """The library's metaclass would declare every state again, so it is left out."""
    namespace: dict[str, Any] = {"__module__": chart.__module__, "_checked_with": set()}
    return type.__new__(type(chart), name, (_Instance, chart), namespace | dict(attributes))


class StateView:
    """Makes `self.paid` a state that knows whether it `is_active`."""

    def __init__(self, state: Any) -> None:
        self._state = state

    def __get__(self, instance: Any, owner: type) -> Any:
        return self._state if instance is None else instance._engine.views[self._state.value]


class _Views(dict[Any, Any]):
    """The library's view of each state, by the state's value. It is made on first use."""

    def __init__(self, instance: Any) -> None:
        self._instance = instance

    def __missing__(self, value: Any) -> InstanceState:
        self[value] = view = InstanceState(self._instance.states_map[value], self._instance, self)
        return view

    def get(self, value: Any, default: Any = None) -> Any:
        return self[value] if value in self._instance.states_map else default


class _Variables:
    """The `model` of a chart whose variables are not Python's. What is read is a copy."""

    _datamodel: Datamodel

    def __init__(self, datamodel: Datamodel) -> None:
        vars(self)["_datamodel"] = datamodel

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or self._datamodel.lacks(name):
            raise AttributeError(f"The chart has no variable {name!r}.")
        return self._datamodel.value(Expr(name))

    def __setattr__(self, name: str, value: Any) -> None:
        self._datamodel.declare(name, value)


@lru_cache(maxsize=256)
def _signature(chart: type) -> Signature:
    return signature(chart.__init__)  # type: ignore[misc]
