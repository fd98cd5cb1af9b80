"""Checking a `TimedFSM`. Only a project that has one imports this."""

from typing import Any

from django.db.models import QuerySet

from ..._operating.chunks import in_chunks
from ...contrib.fsm._machine import machine_of
from ...models._scopes import scope_of_pk
from .hosts import HostCheck


class TransitionCheck(HostCheck):
    def check_event(self, event: str, example: str, count: int) -> None:
        if not any(timed.name == event for timed in machine_of(self.model).timed):
            super().check_event(event, example, count)

    def check_rows(self, rows: QuerySet[Any], timers: QuerySet[Any]) -> None:
        """Old rows often rest in a state that is gone. That matters only if a timer awaits one."""
        machine = machine_of(self.model)
        for field in {timed.field for timed in machine.timed}:
            events = [timed.name for timed in machine.timed if timed.field == field]
            for state in rows.values_list(field, flat=True).distinct():
                if not machine.declares(field, state) and not any(
                    timed.field == field and machine.applies(timed, state)
                    for timed in machine.timed
                ):
                    in_state = rows.filter(**{field: state})
                    self._report_awaited(in_state, timers.filter(event__in=events), str(state))

    def _report_awaited(self, rows: QuerySet[Any], timers: QuerySet[Any], state: str) -> None:
        for chunk in in_chunks(rows.values_list("pk", named=True)):
            scopes = [scope_of_pk(self.model, row.pk, rows.db) for row in chunk]
            awaited = timers.filter(scope__in=scopes).values_list("scope", flat=True)
            for scope in awaited.distinct():
                self.findings.add("no_state", scope, model=self.label, name=state)
