"""What `timers_check` asks of a `ChartModel`."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from django.db.models import Count, QuerySet

from .._internals import (
    MOST_ROWS,
    HostCheck,
    find_function_or_none,
    handlers_of,
    in_chunks,
    scope_maker,
    scope_of_pk,
    tenancy,
)
from ._errors import ChartError
from ._interpreter.chart import Chart
from ._invocations.messages import DONE, RELAYED
from ._readers import read_chart
from ._repair.search import stuck_rows, without_children
from ._storage import calls
from ._storage.chart_data import HAS_NO_HISTORY, read_data


class ChartCheck(HostCheck):
    def check_event(self, event: str, example: str, count: int) -> None:
        if not self.model._has_chart_per_row():  # or else `check_rows` asks each row's chart
            with suppress(ChartError):  # `check_rows` reports a chart that does not load
                self._check_event(_chart_of(self.model), event, example, count)

    def check_rows(self, rows: QuerySet[Any], timers: QuerySet[Any]) -> None:
        rows = without_children(rows).exclude(chart_status="")  # their machines have not started
        if self.model._has_chart_per_row():
            self._check_each_row(rows, timers.filter(kind__in=("handler", "message")))
        else:
            self._check_in_groups(rows)
        self._check_undos(timers.db)
        for row, reasons in stuck_rows(rows):
            states = _chart_of(row).states  # one that is missing has been reported
            found = {(each.reason, each.state) for each in reasons if each.state in states}
            problems = [{"kind": f"stuck_{reason}", "name": state} for reason, state in found]
            self._report(problems, [row.timer_scope])

    def count_stuck(self, rows: QuerySet[Any]) -> int:
        return sum(1 for _ in stuck_rows(rows))

    def _check_undos(self, database: str) -> None:
        """No timer names an undo until the day that it is needed."""
        if not calls.are_kept():
            return
        tenant = tenancy.current.prefix_for(self.model)
        for name, count, example in calls.undos_needed(f"{tenant}{self.label}:", database):
            if find_function_or_none(name) is None:
                scope = tenant + tenancy.current.without_prefix(example)
                self.findings.add("no_undo", scope, count, model=self.label, name=name)

    def _check_in_groups(self, rows: QuerySet[Any]) -> None:
        """The database groups the rows by their states. Only those with a history are loaded."""
        simple = rows.filter(HAS_NO_HISTORY)
        for states, count in simple.values_list("chart_states").annotate(size=Count("*")):
            if problems := self._problems(self.model, "", states, ""):
                keys = simple.filter(chart_states=states).values_list("pk", flat=True)
                scope_of = scope_maker(self.model, rows.db)
                self._report(problems, list(map(scope_of, keys.order_by("pk")[:MOST_ROWS])), count)
        others = rows.exclude(HAS_NO_HISTORY)
        for chunk in in_chunks(others.values_list("pk", "chart_states", "chart_data", named=True)):
            for pk, states, data in chunk:
                scope = scope_of_pk(self.model, pk, rows.db)
                self._report(self._problems(self.model, scope, states, data), [scope])

    def _check_each_row(self, rows: QuerySet[Any], timers: QuerySet[Any]) -> None:
        for chunk in in_chunks(rows):
            fitting = {}
            for row in chunk:
                scope = row.timer_scope
                problems = self._problems(row, scope, row.chart_states, row.chart_data)
                self._report(problems, [scope])
                if not any(problem["kind"] == "unreadable_machine" for problem in problems):
                    fitting[scope] = row
            for scope, event in timers.filter(scope__in=fitting).values_list("scope", "event"):
                self._check_event(_chart_of(fitting[scope]), event, scope)

    def _check_event(self, chart: Chart, event: str, example: str, count: int = 1) -> None:
        # A result gets its whole name only on arrival, and a relayed event is another machine's.
        is_own = event != DONE and not event.startswith(RELAYED)
        if is_own and event not in handlers_of(self.model) and not chart.takes_event(event):
            self.report_event("no_chart_event", event, example, count)

    def _problems(self, host: Any, scope: str, states: str, data: str) -> list[dict[str, Any]]:
        try:
            chart = _chart_of(host)
            remembered = read_data(scope, data).machine.history.values()
        except Exception as error:  # a row's `get_chart` may raise anything
            return [{"kind": "unreadable_machine", "error": error}]
        if missing := set(states.split()).union(*remembered).difference(chart.states):
            return [{"kind": "no_state", "name": state} for state in missing]
        moved = chart.moved_states(set(states.split()))
        return [{"kind": "moved_state", "name": state} for state in moved]

    def _report(self, problems: Iterable[dict[str, Any]], rows: list[str], count: int = 1) -> None:
        for problem in problems if rows else ():  # they may have moved on since they were counted
            self.findings.add(example=rows[0], count=count, model=self.label, rows=rows, **problem)


def _chart_of(host: Any) -> Chart:
    """The chart of a row, or of a model that has no chart per row."""
    is_model: bool = isinstance(host, type)
    return read_chart(host.chart if is_model else host.get_chart(), host.chart_trusted)
