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
    return row.timers.arm(
        timed.name,
        data=timer_data(timed, values),
        caller_context=row.timer_caller_context(),
        **not_negative(options),
    )


def timer_data(timed: TimedTransition, values: Values) -> dict[str, Any]:
    """The state and the date that a timer is armed for. This is a stored format."""
    data = {"version": 1, "state": plain_state(values[timed.field])}
    if timed.date_key:
        data["at"] = values[timed.date_key]
    return data


def not_negative(arguments: dict[str, Any]) -> dict[str, Any]:
    return {**arguments, "after": timedelta(0)} if is_overdue(arguments) else arguments


def is_overdue(arguments: dict[str, Any]) -> bool:
    """Whether an `"after"` function gave a negative time."""
    after = arguments.get("after")
    return isinstance(after, timedelta) and after < timedelta(0)


def armed_with(data: Any) -> dict[str, Any]:
    """A timer's `timer_data`. It is empty for a timer that the host armed by hand."""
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
            if name in old and not self._restarts(old[name], timed):
                kept.add(name)
            elif arguments := self._arguments(timed):
                arm(self.row, timed, self.after, **arguments)  # this replaces the old timer
                kept.add(name)
        for name in old:
            if name not in kept:
                self.row.timers.cancel(name)

    def _restarts(self, old: TimedTransition, timed: TimedTransition) -> bool:
        """Whether to arm again a method that was timed before this save too."""
        if self._date_moved(timed):
            return True
        job = self._looping_timer(timed)
        if job and job.send_id == timed.name and job.rule and timed.shares_declaration(old):
            return False  # a series would drift if each occurrence started it again
        if job and timed.date_key:
            date = self.after[timed.date_key]
            return bool(date and date > job.due_at)
        return self._changed_state(timed) or timed.field in self.transitioned

    def _date_moved(self, timed: TimedTransition) -> bool:
        if not (self.before and timed.date_key):
            return False
        date = self.after[timed.date_key]
        if date != self.before.get(timed.date_key):
            return True
        if not timed.has_date_function:
            return False
        # A function may also read other rows, which have changed since its timer was armed.
        last = self.row.timers.all().filter(send_id=timed.name).order_by("pk").last()
        if last is None:  # a date that has passed may have had a timer, which was pruned
            return bool(date and date > timezone.now())
        try:
            return bool(date != armed_with(last.effect.data).get("at", date))
        except Exception:  # a payload that cannot be read must not keep its row from being saved
            return False

    def _arguments(self, timed: TimedTransition) -> dict[str, Any] | None:
        now = timezone.now()  # read first, so that a fixed date never seems to have moved later
        arguments = timed.arguments(self.row, self.after)
        if arguments and is_overdue(arguments) and (job := self._looping_timer(timed)):
            date = now + arguments.pop("after")
            return {**arguments, "at": date} if date > job.due_at else None
        return arguments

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
