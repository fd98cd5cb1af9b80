"""Which timers a write to a row arms and cancels, and what they store."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from typing import Any

from django.db.models import Max
from django.utils import timezone

from ... import current_timer, parse_duration
from ...models import TimerJob, TimerQuerySet
from ._machine import Machine, TimedTransition, Values, plain_state
from ._rows import TimedRow


def arm(row: TimedRow, timed: TimedTransition, values: Values, **options: Any) -> TimerJob:
    return row.timers._arm_kind(
        "handler",
        timed.name,
        timed.name,
        leaves_mark=True,  # for `timers_backfill`
        data=timer_data(timed, values),
        caller_context=row.timer_caller_context(),
        **not_negative(options),
    )


def cancel_suspended(timers: TimerQuerySet) -> None:
    if (suspended := timers.filter(state="suspended")).exists():
        suspended.cancel_pending()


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


class StoredTimers:
    """What is stored for some scopes. Each question is one query for all of them, when asked."""

    def __init__(self, timers: TimerQuerySet) -> None:
        self._timers = timers
        self._newest: dict[str, dict[str, TimerJob]] = {}

    def newest(self, scope: str, send_id: str) -> TimerJob | None:
        if send_id not in self._newest:
            by_scope = self._timers.filter(send_id=send_id).order_by().values("scope")
            jobs = self._timers.filter(pk__in=by_scope.annotate(last=Max("pk")).values("last"))
            self._newest[send_id] = {job.scope: job for job in jobs}
        return self._newest[send_id].get(scope)

    def is_pending(self, scope: str, send_id: str) -> bool:
        return (scope, send_id) in self._pending

    @cached_property
    def _pending(self) -> set[tuple[str, str]]:
        return set(self._timers.pending().values_list("scope", "send_id"))


@dataclass(slots=True)
class Change:
    """One write to a row, with the values that the database held before it and holds after it."""

    machine: Machine
    scope: str
    row: Any  # as it is stored now. It may be `None` if no function has to be asked.
    before: Values | None  # `None` for a new row
    after: Values
    transitioned: Collection[str]  # the state fields that took a transition with a target
    timers: StoredTimers

    def plan(self) -> Iterator[tuple[TimedTransition, dict[str, Any] | None]]:
        """The timers to arm, each with its arguments, and those to cancel, with `None`."""
        old = self.machine.timed_in(self.before) if self.before else {}
        new = self.machine.timed_in(self.after)
        for name, timed in new.items():
            if self._restarts(old[name], timed) if name in old else not self._was_renamed(timed):
                arguments = self._arguments(timed)
                if arguments or name in old:
                    yield timed, arguments
        for name, timed in old.items():
            if name not in new:
                yield timed, None

    def ends_the_row(self) -> bool:
        """Then its suspended timers are cancelled, since nothing is left to resume them."""
        if self.before is None or all(self.before[f] == self.after[f] for f in self.machine.fields):
            return False
        return self.machine.has_ended(self.after)

    def _was_renamed(self, timed: TimedTransition) -> bool:
        """Whether its timer is left from a state that the model no longer has."""
        if self.before is None or self.before[timed.field] in self.machine.states(timed.field):
            return False
        return self.timers.is_pending(self.scope, timed.name)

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
        if self._changed_state(timed):
            return True
        if timed.field not in self.transitioned:
            return False
        # A timed transition back into its state leaves the state's other delays running. Otherwise
        # a daily retry would keep a timeout of a week from ever firing.
        is_beside = job and job.send_id != timed.name and self.machine.named(job.send_id)
        return not (is_beside and self.timers.is_pending(self.scope, timed.name))

    def _date_moved(self, timed: TimedTransition) -> bool:
        if not (self.before and timed.date_key):
            return False
        date = self.after[timed.date_key]
        if date != self.before.get(timed.date_key):
            return True
        if not timed.has_date_function:
            return False
        # A function may also read other rows, which have changed since its timer was armed.
        last = self.timers.newest(self.scope, timed.name)
        if last is None:  # a date that has passed may have had a timer, which was pruned
            return bool(date and date > timezone.now())
        try:
            return bool(date != armed_with(last.effect.data).get("at", date))
        except Exception:  # a payload that cannot be read must not keep its row from being saved
            return False

    def _arguments(self, timed: TimedTransition) -> dict[str, Any] | None:
        if not (job := self._looping_timer(timed)):
            return timed.arguments(self.row, self.after)
        now = timezone.now()  # read first, so that a fixed date never seems to have moved later
        arguments = timed.arguments(self.row, self.after)
        if not arguments or "after" not in arguments:
            return arguments
        if is_overdue(arguments):
            date = now + arguments.pop("after")
            return {**arguments, "at": date} if date > job.due_at else None
        # With no delay, no condition and no other target, it would fire without rest for ever.
        transition = timed.transition
        is_endless = transition.target == self.after[timed.field] and not transition.conditions
        if is_endless and "every" not in arguments and not parse_duration(arguments["after"]):
            return None
        return arguments

    def _looping_timer(self, timed: TimedTransition) -> TimerJob | None:
        """The timer that makes this save, if it leads back to itself or to the same state.

        Such a save may only arm for a later time than that timer's. Otherwise timers whose time
        has passed would arm each other, or themselves, without end.
        """
        job = current_timer()
        if job is None or job.scope != self.scope:
            return None
        return job if job.send_id == timed.name or not self._changed_state(timed) else None

    def _changed_state(self, timed: TimedTransition) -> bool:
        return self.before is None or bool(self.before[timed.field] != self.after[timed.field])
