"""Random chart classes, with every kind of callback. `fuel` bounds every loop."""

from django.db.models import Model
from statemachine import HistoryState, State, StateChart, StateMachine
from statemachine.graph import iterate_states

from .in_memory import StandardEngine
from .random_charts import EVENTS


class Refused(Exception):
    """What a validator raises."""


class RandomClass:
    #: All but the last are compared with the library's engine as it is. That one has the states in
    #: which it departs from the standard: parallel ones, and history.
    SHAPES = ("flat", "nested", "legacy", "regions")

    def __init__(self, random, shape):
        self.random, self.shape = random, shape
        self.stored_trace, self.memory_trace = [], []
        self.states, self.targets = [], []
        top = [self._state(0) for _ in range(random.randint(2, 3))]
        end = State(final=True, enter=self._traced("end"))
        for state in self.states:
            for _ in range(random.randint(1, 3)):
                self._transition(state)
        for state in top:
            state.to(None, event="error.execution", on=self._traced("error"))
            state.to(end, event="quit")
        unreached = State()  # a timer for an event that the chart has nowhere would be retried
        unreached.to(end, event=EVENTS)
        generic = ["before_transition", "on_transition", "after_transition"]
        generic += ["on_enter_state", "on_exit_state"]
        named = [f"{when}_{event}" for when in ("before", "on", "after") for event in EVENTS]
        named += [f"on_{way}_{each.id}" for way in ("enter", "exit") for each in self.states]

        def callbacks(owner):
            names = [name for name in generic + named if random.random() < 0.4]
            return {name: self._method(f"{owner} {name}") for name in names}

        attributes = {state.id: state for state in top} | callbacks("chart")
        attributes |= {
            "end": end,
            "unreached": unreached,
            "listeners": [type("Listener", (), callbacks("listener"))],
            "allow_event_without_transition": True,
            "enable_self_transition_entries": shape != "legacy" and random.random() < 0.5,
            "validate_disconnected_states": False,
            "validate_final_reachability": False,
            "has_fuel": lambda machine: getattr(machine.model, "fuel", 30) > 0,
            "is_odd": property(lambda machine: getattr(machine.model, "fuel", 30) % 2),
            "is_due": lambda machine: getattr(machine.model, "fuel", 30) % 7 == 0,
            "prepare_event": lambda machine, event: {"prepared": f"for {event}"},
        }
        base = StateMachine if shape == "legacy" else StateChart
        self.chart = type(base)("Random", (base,), attributes)
        if shape == "regions":
            for order, state in enumerate(iterate_states(self.chart.states), start=1):
                state.document_order = order
            self.chart._get_engine = lambda machine: StandardEngine(machine)

    def _state(self, depth, is_region=False):
        kinds = {"flat": [], "regions": ["compound", "parallel"]}.get(self.shape, ["compound"])
        kind = self.random.choice(["atomic", *kinds] if depth < 2 else ["atomic"])
        kind = "compound" if is_region else kind
        children, history = [], []
        if kind != "atomic":
            children = [self._state(depth + 1, kind == "parallel") for _ in range(2)]
        name = f"s{len(self.states)}"
        if kind == "compound":
            donedata = self._traced("donedata", {"n": len(self.states)})
            children.append(State(final=True, donedata=donedata)._set_id(f"{name}f"))
            self.targets.append(children[-1])
        if kind == "compound" and self.shape == "regions":
            history = [HistoryState(type=self.random.choice(["shallow", "deep"]))]
            history[0]._set_id(f"{name}h").to(children[1], on=self._traced("default"))
        state = State(
            parallel=kind == "parallel",
            states=children,
            history=history,
            enter=self._action("enter"),
            exit=self._action("exit"),
        )
        self.states.append(state._set_id(name))
        self.targets += [state, *history]
        return state

    def _transition(self, source):
        choice = self.random.choice
        outside = [t for t in self.targets if not (t.is_history and source.is_descendant(t.parent))]
        target = choice([*outside, None])
        event = choice([*EVENTS, *EVENTS, "done.state", None])
        # The library gets an internal transition wrong, unless its state has no parent.
        may_be_internal = self.shape == "flat" and target is source

        def burn(model):
            model.fuel = getattr(model, "fuel", 30) - 1

        def validate(*, is_bad=False):
            if is_bad:
                raise Refused

        source.to(
            target,
            event=event,
            internal=may_be_internal and choice([True, False]),
            cond=choice(["has_fuel", "has_fuel and not is_odd"])
            if event
            else "has_fuel and is_due",
            unless=choice([None, None, "is_odd"]),
            validators=choice([None, validate]),
            before=[burn, self._action("before")],
            on=[self._action("on"), self._action("on too")],
            after=self._action("after") if target else None,
        )

    def _action(self, place):
        event, delay = self.random.choice(EVENTS), self.random.randint(1, 9) * 1000
        send_id, trace = self.random.choice("xy"), self._traced(place)
        fail = [lambda machine: 1 / 0] * (self.shape != "legacy")
        act = self.random.choice(
            [
                *[lambda machine: None] * 9,
                lambda machine: machine.raise_(event, n=2),
                lambda machine: machine.send(event, "positional"),
                lambda machine: machine.send(event, delay=delay, n=delay),
                lambda machine: machine.send(event, delay=delay, send_id=send_id),
                lambda machine: machine.cancel_event(send_id),
                *fail,
            ]
        )

        def action(*args, **kwargs):
            trace(*args, **kwargs)
            if kwargs["event"] != "quit":  # an error in the last step would be left unhandled
                act(kwargs["machine"])

        return action

    def _method(self, place):
        trace = self._traced(place)
        return lambda self, *args, **kwargs: trace(*args, **kwargs)

    def _traced(self, place, result=None):
        def trace(*args, **kwargs):
            machine, event = kwargs["machine"], kwargs["event"]
            is_stored = isinstance(machine.model, Model)
            states = [kwargs[name] and kwargs[name].id for name in ("source", "target", "state")]
            others = [repr(kwargs.get(name)) for name in ("n", "prepared", "error")]
            active = sorted(state.id for state in machine.configuration)
            if place.startswith("on"):
                moves = kwargs["previous_configuration"], kwargs["new_configuration"]
                others += [sorted(state.id for state in each) for each in moves]
            entry = place, event and str(event), args, states, others, active
            (self.stored_trace if is_stored else self.memory_trace).append(entry)
            return result

        return trace
