"""The engine of an SCXML chart: its variables, its sends and its invocations."""

from dataclasses import replace
from typing import Any

from statemachine import State
from statemachine.event import BoundEvent
from statemachine.event_data import TriggerData

from .._errors import ChartError, ContentError
from .._family import Family
from .._invokers import Start
from .._invoking import Arrival, InvokingEngine
from .._links import Invocation
from .._messages import RELAYED, Route, message_data
from ._algorithm import StandardEngine
from ._evaluator import Content
from ._invoke import Invoke
from ._variables import io_processors, system_event


class ScxmlEngine(InvokingEngine, StandardEngine):
    sm: Any  # an instance of `ScxmlChart`
    _has_all_data = False
    #: The last event. An eventless transition sees it too.
    _event: TriggerData | None = None

    @property
    def address(self) -> str:
        return f"#_scxml_{self.scope}"

    def system_variables(self) -> dict[str, Any]:
        variables = {
            "_event": self._event and system_event(self._event),
            "_ioprocessors": io_processors(self.address),
            "_name": self.sm.name,
            "_sessionid": self.scope,
        }
        # From the row, an expression could read its way through the whole database.
        return {**variables, "_row": self.row} if self.sm._trusted else variables

    def run_content(self, content: Content, /, *args: Any, **kwargs: Any) -> Any:
        """An error in it becomes `error.execution`, and what follows it still runs."""
        try:
            return content(*args, **(kwargs or self._variables()))
        except (ChartError, ContentError) as error:
            self._raise("error.execution", error=error)
        except Exception as error:
            wrapped = ContentError(f"{type(error).__name__}: {error}")
            wrapped.__cause__ = error
            self._raise("error.execution", error=wrapped)
        return None

    def _variables(self) -> dict[str, Any]:
        return {"machine": self.sm, "model": self.sm.model, **self.system_variables()}

    def _raise(self, event: str, /, *args: Any, **kwargs: Any) -> None:
        bound = BoundEvent(event, internal=True, _sm=self.sm)
        self.put(TriggerData(self.sm, bound, args=args, kwargs=kwargs), internal=True)

    def put(self, trigger_data: TriggerData, internal: bool = False) -> None:
        if isinstance(error := trigger_data.kwargs.get("error"), ContentError):
            trigger_data.send_id = trigger_data.send_id or error.send_id
        super().put(trigger_data, internal)

    def select_transitions(self, trigger_data: TriggerData) -> Any:
        self._event = trigger_data
        return super().select_transitions(trigger_data)

    # The datamodel.

    def _enter_states(self, transitions: Any, trigger_data: TriggerData, *args: Any) -> Any:
        if trigger_data.event == "__initial__":
            self._has_all_data = True
            if late := self.sm._datamodel.late:
                self.sm._unbound = list(late)  # stored, as every attribute of the machine is
            for content in self.sm._datamodel.for_a_new_machine(self.given):
                self.run_content(content)
        return super()._enter_states(transitions, trigger_data, *args)

    def _add_state_to_configuration(self, target: State) -> None:
        super()._add_state_to_configuration(target)
        unbound = vars(self.sm).get("_unbound", [])
        for name, content in self.sm._datamodel.on_entering(target.id, unbound).items():
            unbound[:] = [each for each in unbound if each != name]
            self.run_content(content)

    def _run_macrostep(self) -> bool:
        if not self._has_all_data:  # it has just been restored
            self._has_all_data = True
            added = self.sm._datamodel.missing_from(self.sm.model)
            for content in added:
                self.run_content(content)
            # It was stored at rest. Its guards must not be asked again without their `_event`.
            if not added and self.internal_queue.is_empty():  # type: ignore[no-untyped-call]
                return False
        return super()._run_macrostep()

    def _handle_final_state(self, target: State, on_entry_result: list[Any]) -> None:
        donedata = self.sm._donedata.get(target.id)
        data = donedata and self.run_content(donedata)
        parent = target.parent
        if parent is None:
            self.result, self.running = data, False
            return
        if isinstance(data, dict) and all(isinstance(key, str) for key in data):
            self._raise(f"done.state.{parent.id}", **data)
        else:
            self._raise(f"done.state.{parent.id}", *(() if data is None else (data,)))
        if (above := parent.parent) and above.parallel and self.is_in_final_state(above):
            self._raise(f"done.state.{above.id}")
            if above.parent is None:
                self._root_parallel_final_pending = above

    # Sends. A `target` is another machine.

    def dispatch(self, target: str | None, arrival: Arrival) -> None:
        event = arrival.event
        assert event is not None
        route = Route(origin=arrival.origin, send_id=arrival.send_id)
        if target is None:
            self.put(arrival, event.internal)
        elif event.delay and self.family:
            send = self._delayed(arrival, int(event.delay))
            data = message_data(replace(route, target=target), arrival.args, arrival.kwargs)
            self.effects.append(replace(send, event=RELAYED + event, data=data))
        else:
            self._post(target, str(event), arrival, route)

    def relay(self, target: str, arrival: Arrival, route: Route) -> None:
        """The delay of a send to another machine is over."""
        self._post(target, str(arrival.event).removeprefix(RELAYED), arrival, route)

    def _post(self, target: str, event: str, trigger: TriggerData, route: Route) -> None:
        family, arguments = self.family, (trigger.args, trigger.kwargs)
        if not (family and family.send(target, event, arguments, route, self._caller_context)):
            error = ContentError(f"There is no machine {target!r} for {event!r}.", route.send_id)
            self._raise("error.communication", error=error)

    # Invocations.

    def _invoke(self, family: Family, state: State) -> None:
        for position, invoke in enumerate(self.sm._invokes.get(state.id, ())):
            try:
                invoke.start(
                    Start(family, state.id, position, self._caller_context), self._variables()
                )
            except Exception as error:
                self._raise("error.execution", error=error)

    def _declaration(self, invocation: Invocation) -> Invoke | None:
        """`None` once its state was left, or if a deploy has removed it."""
        invokes: list[Invoke] = self.sm._invokes.get(invocation.state, [])
        is_there = invocation.position < len(invokes) and not invocation.is_left
        return invokes[invocation.position] if is_there else None

    def _take_external_event(self, external_event: TriggerData) -> Any:
        self._event = external_event
        arrival = external_event if isinstance(external_event, Arrival) else None
        source = arrival and arrival.invocation and self._declaration(arrival.invocation)
        if source and source.finalize:
            self.run_content(source.finalize)
        for invocation in self.family.links.invocations if self.family else ():
            invoke = self._declaration(invocation)
            if invoke and invoke.autoforward and invocation.kind == "child":
                route = Route(
                    origin=arrival.origin if arrival else None,
                    send_id=external_event.send_id,
                    invoke_id=arrival.invoke_id if arrival else None,
                )
                self._post(f"#_{invocation.id}", str(external_event.event), external_event, route)
        return super()._take_external_event(external_event)

    def _leave(self, family: Family, invocation: Invocation) -> None:
        # A child's last step may send an event and then end. If that event leaves the state, the
        # standard has `done.invoke` in the queue already, and takes it next.
        if (
            isinstance(self.fired, Arrival)
            and self.fired.invocation is invocation
            and invocation.kind == "child"
            and all(state.id != invocation.state for state in self.sm.configuration)
            and family.has_ended(invocation)
        ):
            invocation.is_left = True
        else:
            super()._leave(family, invocation)
