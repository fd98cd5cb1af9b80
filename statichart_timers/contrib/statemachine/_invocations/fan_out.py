"""The timer that asks an `Each` for its items, and starts them.

It follows the step that entered the state. So it finds the lines that were added to a new order in
the same transaction, and no request waits for thousands of items.
"""

from typing import Any

from statichart_timers import Discarded, Failure, Retry, SendDelayed, fired_event
from statichart_timers.models import TimerHost

from ..._internals import hand_to_locked_row, register_kind, row_of
from .._errors import ChartError
from .._interpreter.machine import Invocation
from .._readers import read_chart
from .._storage.calls import Calls
from .._storage.chart_data import read_data
from .._storage.timers import as_event
from .child import Child
from .each import Each
from .family import Family
from .kinds import Answer, Invoked
from .messages import DONE, Route, post
from .scopes import invocation_scope, split_invocation_scope
from .undoing import WaitKind


@register_kind
class FanOutKind(WaitKind):
    """Its data is the name in `chart_invokes`, if any, and the values for the children."""

    name = "each"

    def deliver(
        self, scope: str, effect: SendDelayed, failure: Failure | None, database: str
    ) -> Answer:
        if failure:
            return Invoked(scope, effect, database).pass_on(failure)
        row_scope, visit = split_invocation_scope(scope)
        event = as_event(fired_event(row_scope, effect))

        def start(row: Any) -> Discarded | None:
            family = Family(row, read_data(row_scope, row.chart_data).machine)
            if (invocation := family.machine.invocation(visit)) is None:
                return Discarded("superseded")
            family.caller_context = effect.caller_context
            _start_items(family, invocation, _declared(row, invocation, *event.args), event.kwargs)
            return None

        return hand_to_locked_row(row_of(row_scope, database, TimerHost), database, start)

    def get_retry(self, scope: str, event: str) -> Retry:
        return Retry(give_up_on=ChartError)

    def has_failure_step(self, scope: str, event: str) -> bool:
        return True  # the machine is told


def _declared(row: Any, invocation: Invocation, entry: str | None) -> Each:
    if entry:
        found = [row._chart_owner_row().chart_invokes.get(entry)]
    else:  # a deploy may have changed its place in the state's list
        state = read_chart(row.get_chart(), row.chart_trusted).states.get(invocation.state)
        listed = [each.what for each in state.invokes] if state else []
        found = listed[invocation.position :] + listed
    for each in found:
        if isinstance(each, Each) and each._target == invocation.target:
            return each
    raise LookupError(f"The state {invocation.state!r} no longer invokes this Each.")


def _start_items(family: Family, invocation: Invocation, each: Each, values: Any) -> None:
    what, visit, owner = each._what, invocation.visit, family.row._chart_owner_row()
    if not (items := each._items(owner)):
        route = Route(visit=visit, is_last=True)
        post(family.row, DONE, route, (), {"data": None}, family.caller_context)
        return
    (calls := Calls(family.scope, family.timers.db)).expect(visit, len(items))
    if isinstance(what, Child):
        for number, item in enumerate(items):
            child = family.save_child(invocation, what._new_row(owner, item), values, number)
            calls.add_child(visit, number, child)
    else:
        scopes = (invocation_scope(family.scope, visit, number) for number in range(len(items)))
        family.call(invocation, what, zip(scopes, items, strict=True))
