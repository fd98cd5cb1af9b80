"""What a row's step does to other rows and timers: it starts, ends and writes to its relatives.

A parent locks its children. A child only ever posts to its parent, so no lock is taken upwards.
"""

from collections.abc import Mapping
from dataclasses import replace
from datetime import timedelta
from typing import Any, NamedTuple

from statichart_timers import Failure, InvalidTimer, TimerFunction
from statichart_timers.models import HostTimers, TimerJob

from .._internals import row_of, tenancy
from ._errors import ChartError, EndlessChart
from ._kinds import invocation_scope
from ._links import Invocation, Links, Parent, tenant_of
from ._messages import DONE, FAILED, Route, message_data, post

MOST_ANCESTORS = 16


class Birth(NamedTuple):
    """What a child's first step gets from its parent."""

    parent: Parent
    #: The values of its `<data>` items, from `namelist` and `<param>`.
    values: Mapping[str, Any]


class Family:
    """`row` is a `ChartModel`, whose module imports this one."""

    def __init__(self, row: Any, links: Links) -> None:
        self.row = row
        self.links = links
        self.scope: str = row.timer_scope
        self._timers = TimerJob.objects.db_manager(row.timers.all().db)

    # Starting. Each of these adds the invocation.

    def start_function(
        self, invocation: Invocation, function: TimerFunction[Any], data: Any, context: Any
    ) -> None:
        scope = invocation_scope(self.scope, invocation.visit)
        try:
            HostTimers(scope, self._timers, function.delivery)._arm_kind(
                "invocation",
                function.name,
                invocation.send_id,
                after="0s",
                data=data,
                caller_context=context,
            )
        except InvalidTimer as error:
            raise ChartError(f"{self.scope!r} cannot invoke {function.name!r}: {error}") from None
        self.links.invocations.append(invocation)

    def start_timeout(self, invocation: Invocation, after: timedelta, context: Any) -> None:
        self.row.timers.arm(
            invocation.target,
            after=after,
            send_id=invocation.send_id,
            data=message_data(Route(visit=invocation.visit, is_last=True), kwargs={"data": None}),
            caller_context=context,
        )
        self.links.invocations.append(invocation)

    def start_child(
        self, invocation: Invocation, child: Any, values: Mapping[str, Any], context: Any
    ) -> None:
        """Save the new row, which takes its first step."""
        depth = self.links.parent.depth + 1 if self.links.parent else 1
        if depth > MOST_ANCESTORS:
            raise EndlessChart(
                f"The state {invocation.state!r} of {self.scope!r} would invoke a child more than "
                f"{MOST_ANCESTORS} levels deep. Does a chart invoke itself for ever?"
            )
        tenant = tenant_of(self.scope)
        if tenancy.current.prefix_for(type(child)) != tenant:
            raise ChartError(
                f"{self.scope!r} and its child, a {child._meta.label}, must be in one schema. "
                "Put both apps in TENANT_APPS, or both in SHARED_APPS alone."
            )
        parent = Parent(self.scope.removeprefix(tenant), invocation.visit, depth)
        child._chart_birth = Birth(parent, values)
        child.save(using=self.row._state.db, force_insert=True, caller_context=context)
        if child.pk is None:
            raise ChartError(f"The child of {self.scope!r} deleted itself in its first step.")
        invocation.target = child.timer_scope.removeprefix(tenant)
        self.links.invocations.append(invocation)

    # Ending.

    def end(self, invocation: Invocation, context: Any = None) -> None:
        """Cancel it if it still runs. Whatever it has posted is dropped on arrival."""
        self.links.invocations.remove(invocation)
        if invocation.kind == "function":
            self._timers.cancel(invocation_scope(self.scope, invocation.visit), invocation.send_id)
        elif invocation.kind == "timeout":
            self._timers.cancel(self.scope, invocation.send_id)
        elif child := self.relative(invocation.target):
            child._chart_end_invocation(invocation.visit, context)

    def end_all(self, context: Any = None) -> None:
        for invocation in list(self.links.invocations):
            self.end(invocation, context)

    def has_ended(self, invocation: Invocation) -> bool:
        """Whether a child has reached its final state."""
        child = self.relative(invocation.target)
        return bool(child and child.chart_status == "done")

    # Writing.

    def report_done(self, result: Any, context: Any) -> None:
        self._report(DONE, {"data": result}, context)

    def report_failure(self, failure: Failure) -> None:
        self._report(FAILED, {"error": failure}, None)

    def _report(self, event: str, kwargs: dict[str, Any], context: Any) -> None:
        if (link := self.links.parent) and (parent := self.relative(link.scope)):
            route = Route(visit=link.visit, is_last=True, origin=self.address)
            try:
                post(parent, event, route, (), kwargs, context)
            except InvalidTimer as error:
                raise ChartError(f"{self.scope!r} cannot give its result: {error}") from None

    def send(
        self,
        target: str,
        event: str,
        arguments: tuple[tuple[Any, ...], Mapping[str, Any]],
        route: Route,
        context: Any,
    ) -> bool:
        """Post to one of SCXML's targets, and return whether there is such a machine."""
        receiver, visit = self._receiver(target)
        if receiver is None:
            return False
        route = replace(route, visit=visit, target=None)
        try:
            post(receiver, event, route, *arguments, context)
        except InvalidTimer as error:
            raise ChartError(f"{self.scope!r} cannot send {event!r}: {error}") from None
        return True

    @property
    def address(self) -> str:
        return f"#_scxml_{self.scope}"

    def relative(self, stored_scope: str) -> Any:
        """The row, not locked, or `None` if it is gone."""
        try:
            return row_of(tenant_of(self.scope) + stored_scope, self._timers.db).first()
        except LookupError as error:
            raise ChartError(f"{self.scope!r} has lost a parent or a child: {error}") from None

    def _receiver(self, target: str) -> tuple[Any, str | None]:
        """The row and, if it is the parent, the invocation that this machine is to it."""
        own_tenant = f"#_scxml_{tenant_of(self.scope)}"
        if (parent := self.links.parent) and target in ("#_parent", own_tenant + parent.scope):
            return self.relative(parent.scope), parent.visit
        for each in self.links.invocations:
            if each.kind == "child" and target in (f"#_{each.id}", own_tenant + each.target):
                return self.relative(each.target), None
        if not (target.startswith("#_scxml_") and self.row.chart_trusted):
            return None, None
        try:
            row = row_of(target.removeprefix("#_scxml_"), self._timers.db).first()
        except LookupError:
            return None, None
        is_live = hasattr(row, "chart_post") and row.timer_status() == "active"  # type: ignore[union-attr]
        return row if is_live else None, None


class Wait(NamedTuple):
    """One thing that a row waits for."""

    #: `"function"`, `"child"`, `"timeout"`, or `"parent"` for the row that waits for this one.
    kind: str
    #: The state that invoked it. It is empty for the parent.
    state: str
    #: The function's name, the timeout's event, or the scope of the child or the parent.
    name: str
    #: Where its timers are.
    scope: str
    #: That of its timer, for a function or a timeout.
    send_id: str | None = None


def waits_of(row: Any) -> list[Wait]:
    """The row's parent and its invocations, as its `chart_data` has them. It makes no query."""
    scope = row.timer_scope
    links, tenant = Links.from_column(scope, row.chart_data), tenant_of(scope)
    waits = []
    if links.parent:
        waits.append(Wait("parent", "", tenant + links.parent.scope, tenant + links.parent.scope))
    for each in links.invocations:
        if each.kind == "child":
            waits.append(Wait("child", each.state, tenant + each.target, tenant + each.target))
        else:
            where = invocation_scope(scope, each.visit) if each.kind == "function" else scope
            waits.append(Wait(each.kind, each.state, each.target, where, each.send_id))
    return waits
