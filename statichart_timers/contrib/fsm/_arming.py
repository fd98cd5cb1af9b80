"""Which timers a save arms and cancels, and what they store."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from django.utils import timezone

from ... import current_timer
from ...models import TimerJob
from ._machine import TimedTransition, Values, machine_of, plain_state
from ._rows import TimedRow


def arm(row: TimedRow, timed: TimedTransition, values: Values, **options: Any) -> TimerJob:
    if is_overdue(options):
        options["after"] = timedelta(0)
    return row.timers.arm(
        timed.name,
        data={"version": 1, "state": plain_state(values[timed.field])},
        caller_context=row.timer_caller_context(),
        delivery=row.timer_delivery,
        **options,
    )


def is_overdue(deadline: dict[str, Any]) -> bool:
    """Whether an `"after"` function gave a negative time."""
    after = deadline.get("after")
    return isinstance(after, timedelta) and after < timedelta(0)


def armed_with(data: Any) -> dict[str, Any]:
    """What `arm` stored in a timer. It is empty for a timer that the host armed by hand."""
    return data if isinstance(data, dict) and data.get("version") == 1 else {}


@dataclass(frozen=True)
class Save:
    """One save of a row, with the values that the database held before it and holds after it."""

    row: TimedRow
    before: Values | None  # `None` for a new row
    after: Values
    transitioned: frozenset[str]  # the state fields that took a transition with a target

    def update_timers(self) -> None:
        machine = machine_of(type(self.row))
        old = machine.timed_in(self.before) if self.before else {}
        new = machine.timed_in(self.after)
        kept = set()
        for name, timed in new.items():
            if name in old and not self._restarts(timed):
                kept.add(name)
            elif deadline := self._deadline(timed):
                arm(self.row, timed, self.after, **deadline)  # this replaces the old timer
                kept.add(name)
        for name in old:
            if name not in kept:
                self.row.timers.cancel(name)

    def _restarts(self, timed: TimedTransition) -> bool:
        """Whether to arm again a transition that applied before this save too."""
        assert self.before is not None
        if timed.date_field:
            date = self.after[timed.date_field]
            if date != self.before[timed.date_field]:
                return True
            if job := self._looping_timer(timed):
                return bool(date and date > job.due_at)
        return self._changed_state(timed) or timed.field in self.transitioned

    def _deadline(self, timed: TimedTransition) -> dict[str, Any] | None:
        now = timezone.now()  # read first, so that a fixed date never seems to have moved later
        deadline = timed.deadline(self.row, self.after)
        if deadline and is_overdue(deadline) and (job := self._looping_timer(timed)):
            date = now + deadline.pop("after")
            return {**deadline, "at": date} if date > job.due_at else None
        return deadline

    def _looping_timer(self, timed: TimedTransition) -> TimerJob | None:
        """The timer that makes this save, if it leads back to itself or to the same state.

        Such a save may only arm for a later time than that timer's. Otherwise timers whose time
        has passed would arm each other, or themselves, without end.
        """
        job = current_timer()
        if job is None or job.scope != self.row.timer_scope:
            return None
        return job if job.send_id == timed.name or not self._changed_state(timed) else None

    def _changed_state(self, timed: TimedTransition) -> bool:
        return self.before is None or bool(self.before[timed.field] != self.after[timed.field])
