"""What `timers_check` asks of a `TimedFSM`."""

from typing import Any

from django.db.models import QuerySet

from .._internals import HostCheck, in_chunks, scope_of_pk
from ._machine import machine_of, plain_state


class TransitionCheck(HostCheck):
    def check_event(self, event: str, example: str, count: int) -> None:
        if not machine_of(self.model).named(event):
            super().check_event(event, example, count)

    def check_rows(self, rows: QuerySet[Any], timers: QuerySet[Any]) -> None:
        """Old rows often rest in a state that is gone. That matters only if a timer awaits one."""
        machine = machine_of(self.model)
        for field in {timed.field for timed in machine.timed}:
            timed = [each for each in machine.timed if each.field == field]
            awaiting = timers.filter(event__in=[each.name for each in timed])
            for state in rows.values_list(field, flat=True).distinct():
                is_timed = any(machine.applies(each, state) for each in timed)  # as by source="*"
                if not is_timed and state not in machine.states(field):
                    self._report_awaited(
                        rows.filter(**{field: state}), awaiting, str(plain_state(state))
                    )

    def _report_awaited(self, rows: QuerySet[Any], timers: QuerySet[Any], state: str) -> None:
        for chunk in in_chunks(rows.values_list("pk", named=True)):
            scopes = [scope_of_pk(self.model, row.pk, rows.db) for row in chunk]
            awaited = timers.filter(scope__in=scopes).values_list("scope", flat=True)
            for scope in awaited.distinct():
                self.findings.add("no_state", scope, model=self.label, name=state)
