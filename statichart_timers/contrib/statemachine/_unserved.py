"""What `timers_check` asks of a `ChartModel`."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from django.db.models import Count, QuerySet

from .._internals import HostCheck, handlers_of, in_chunks, scope_of_pk
from . import _stored_names as names
from ._charts import moved_states
from ._errors import ChartError


class ChartCheck(HostCheck):
    def check_event(self, event: str, example: str, count: int) -> None:
        if not names.has_chart_per_row(self.model):  # or else `check_rows` asks each row's chart
            with suppress(ChartError):  # `check_rows` reports a chart that does not load
                self._check_event(names.chart_of(self.model), event, example, count)

    def check_rows(self, rows: QuerySet[Any], timers: QuerySet[Any]) -> None:
        for relation in self.model._meta.related_objects:
            if relation.parent_link and relation.model is self.model:
                # A child model may have another chart, and is checked by itself.
                rows = rows.filter(**{f"{relation.name}__isnull": True})
        rows = rows.exclude(chart_status="")  # their machines have not started
        if names.has_chart_per_row(self.model):
            self._check_each_row(rows, timers.filter(kind__in=("handler", "message")))
        else:
            self._check_in_groups(rows)

    def _check_in_groups(self, rows: QuerySet[Any]) -> None:
        """The database groups the rows by their states. Only those with a history are loaded."""
        simple = rows.filter(names.HAS_NO_HISTORY)
        for states, count in simple.values_list("chart_states").annotate(size=Count("*")):
            if problems := self._problems(self.model, "", states, ""):
                keys = simple.filter(chart_states=states).values_list("pk", flat=True)
                pk = keys.order_by("pk").first()
                self._report(problems, scope_of_pk(self.model, pk, rows.db), count)
        others = rows.exclude(names.HAS_NO_HISTORY)
        for chunk in in_chunks(others.values_list("pk", "chart_states", "chart_data", named=True)):
            for pk, states, data in chunk:
                scope = scope_of_pk(self.model, pk, rows.db)
                self._report(self._problems(self.model, scope, states, data), scope)

    def _check_each_row(self, rows: QuerySet[Any], timers: QuerySet[Any]) -> None:
        for chunk in in_chunks(rows):
            fitting = {}
            for row in chunk:
                scope = row.timer_scope
                problems = self._problems(row, scope, row.chart_states, row.chart_data)
                self._report(problems, scope)
                if not any(problem["kind"] == "unreadable_machine" for problem in problems):
                    fitting[scope] = row
            for scope, event in timers.filter(scope__in=fitting).values_list("scope", "event"):
                self._check_event(names.chart_of(fitting[scope]), event, scope)

    def _check_event(self, chart: Any, event: str, example: str, count: int = 1) -> None:
        is_for_chart = event not in handlers_of(self.model) and names.needs_transition(event)
        if is_for_chart and not names.takes_event(chart, event):
            self.report_event("no_chart_event", event, example, count)

    def _problems(self, host: Any, scope: str, states: str, data: str) -> list[dict[str, Any]]:
        try:
            chart = names.chart_of(host)
            missing = names.stored_state_ids(scope, states, data) - names.state_ids(chart)
        except Exception as error:  # a row's `get_chart` may raise anything
            return [{"kind": "unreadable_machine", "error": error}]
        if missing:
            return [{"kind": "no_state", "name": state} for state in missing]
        moved = moved_states(chart, states.split())
        return [{"kind": "moved_state", "name": state} for state in moved]

    def _report(self, problems: Iterable[dict[str, Any]], example: str, count: int = 1) -> None:
        for problem in problems:
            self.findings.add(example=example, count=count, model=self.label, **problem)
