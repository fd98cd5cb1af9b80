"""python-statemachine's own engine on a virtual clock: what a stored machine is compared with."""

import math
from contextlib import suppress

from statemachine import event_data
from statemachine.engines import sync
from statemachine.engines.base import StateTransition
from statemachine.graph import iterate_states
from statemachine.io import load
from statemachine.orderedset import OrderedSet


class Idle(BaseException):
    """The engine would now sleep until its next delayed event."""


class StandardEngine(sync.SyncEngine):
    """The library's engine, but for where it departs from the standard: see test_standard.py."""

    def _select_transitions(self, trigger_data, predicate):
        # Of two transitions that conflict, the first wins. The library goes by order of entry.
        atomic = [state for state in self.sm.configuration if state.is_atomic]
        found = [
            self._first_transition_that_matches(state, trigger_data, predicate)
            for state in sorted(atomic, key=lambda state: state.document_order)
        ]
        return self._filter_conflicting_transitions(OrderedSet(filter(None, found)))

    def get_effective_target_states(self, transition):
        # A deep history holds compound states too, where the standard's holds only atomic ones.
        targets = super().get_effective_target_states(transition)
        return OrderedSet(each for each in targets if not any(t.parent == each for t in targets))

    def _add_history_states_to_enter(self, info, state, *entry):
        # The library would run the content of the transition that leads here a second time.
        if remembered := self.sm.history_values.get(state.id):
            innermost = [s for s in remembered if not any(t.parent == s for t in remembered)]
            targets = [StateTransition(info.transition, each) for each in innermost]
        else:
            targets = [StateTransition(t, each) for t in state.transitions for each in t.targets]
            entry[-1][state.parent.id] = targets[:1]
        for target in targets:
            self.add_descendant_states_to_enter(target, *entry)
        for target in targets:
            self.add_ancestor_states_to_enter(target, state.parent, *entry)

    def add_ancestor_states_to_enter(self, info, ancestor, *entry):
        # After an internal self-transition, the library would enter every ancestor again.
        if info.state is not ancestor:
            super().add_ancestor_states_to_enter(info, ancestor, *entry)


class FileEngine(StandardEngine):
    def _check_root_final_state(self):
        # A file goes on after its top-level regions have ended, if it has a transition to take.
        if any(not each.initial for state in self.sm.configuration for each in state.transitions):
            self._root_parallel_final_pending = None
        super()._check_root_final_state()


def load_in_standard_order(path, trusted):
    """The library's own class for a file, but for the order of its states: see test_standard.py."""
    chart, text = load(path, trusted=trusted), path.read_text()
    for state in iterate_states(chart.states):
        state.document_order = text.index(f' id="{state.id}"')
    chart.start_configuration_values = [chart.initial_state.id]
    chart._get_engine = lambda machine: FileEngine(machine)
    return chart


class InMemory:
    def __init__(self, chart, monkeypatch):
        self.now = 0
        self.machine = machine = chart.__new__(chart)
        stamp = event_data.TriggerData.__post_init__

        def stamp_virtually(trigger):
            stamp(trigger)
            if trigger.machine is machine:
                # A step takes no time, so what it sends at once comes before the next timer.
                delay = trigger.event.delay if trigger.event else 0
                trigger.execution_time = self.now + delay / 1000 if delay else -math.inf

        def pop_due(queue, now):
            return pop(queue, self.now if queue is machine._engine.external_queue else now)

        def sleep(_):
            raise Idle

        queue_class = type(sync.SyncEngine(chart).external_queue)
        pop = queue_class.pop_due
        monkeypatch.setattr(event_data.TriggerData, "__post_init__", stamp_virtually)
        monkeypatch.setattr(queue_class, "pop_due", pop_due)
        monkeypatch.setattr(sync, "sleep", sleep)
        with suppress(Idle):
            machine.__init__()

    @property
    def states(self):
        return [state.id for state in self.machine.configuration]

    @property
    def variables(self):
        """The library keeps `_event.data` in a class of its own. Ours compares as a dict."""
        held = vars(self.machine.model).items()
        return {name: getattr(value, "_kwargs", value) for name, value in held}

    def send(self, event, **kwargs):
        with suppress(Idle):
            self.machine.send(event, **kwargs)

    def advance(self, seconds):
        until, queue = self.now + seconds, self.machine._engine.external_queue
        while not (self.machine.is_terminated or queue.is_empty()):
            if (due := queue.queue.queue[0].execution_time) > until:
                break
            self.now = due
            with suppress(Idle):
                self.machine._processing_loop()
        self.now = until
