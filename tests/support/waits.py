"""What a workflow has started, as its `chart_data` has it."""

from typing import NamedTuple

from statichart_timers.contrib.statemachine._invocations.scopes import invocation_scope
from statichart_timers.contrib.statemachine._storage.chart_data import read_data


class Wait(NamedTuple):
    #: That of the invocation, or `"parent"` for the row that waits for this one.
    kind: str
    state: str
    #: That of the child or the parent, or of the timer.
    scope: str
    send_id: str | None = None


def waits_of(row):
    scope = row.timer_scope
    machine = read_data(scope, row.chart_data).machine
    waits = [Wait("parent", "", machine.parent.scope)] if machine.parent else []
    for each in machine.invocations:
        if each.kind == "child":
            waits.append(Wait("child", each.state, each.target))
        else:
            where = scope if each.kind == "timeout" else invocation_scope(scope, each.visit)
            waits.append(Wait(each.kind, each.state, where, each.send_id))
    return waits
