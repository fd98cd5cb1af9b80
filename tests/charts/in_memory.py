"""python-statemachine's own engine on a virtual clock: what a stored machine is compared with."""

import math
from contextlib import suppress

from statemachine import event_data
from statemachine.engines import sync
from statemachine.graph import iterate_states
from statemachine.io import load

from statichart_timers.contrib.statemachine._scxml._engine import StandardEngine


class Idle(BaseException):
    """The engine would now sleep until its next delayed event."""


def load_in_standard_order(path, trusted):
    """The library's own class for a file, but for the order of its states: see test_standard.py."""
    chart, text = load(path, trusted=trusted), path.read_text()
    for state in iterate_states(chart.states):
        state.document_order = text.index(f' id="{state.id}"')
    chart.start_configuration_values = [chart.initial_state.id]
    chart._get_engine = lambda machine: StandardEngine(machine)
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
