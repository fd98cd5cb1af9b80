"""One chart, before and after two of its states were renamed."""

from statemachine import HistoryState, State, StateChart


class Before(StateChart):
    class live(State.Compound):
        new = State(initial=True)
        open = State()
        last = HistoryState()
        take = new.to(open)

    held = State()
    hold = live.to(held)
    release = held.to(live.last)


class After(StateChart):
    class live(State.Compound):
        new = State(initial=True)
        waiting = State()
        where = HistoryState()
        take = new.to(waiting)

    held = State()
    hold = live.to(held)
    release = held.to(live.where)
