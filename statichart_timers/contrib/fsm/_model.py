"""The mixin: a save arms and cancels timers, and a timer takes its transition."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from copy import copy, deepcopy
from typing import Any

from django.db import router, transaction
from django.dispatch import receiver
from django_fsm import ConcurrentTransition
from django_fsm.signals import post_transition

from ... import Event, Failure, Retry
from . import _delivery, _rows
from ._arming import Change, StoredTimers, arm, cancel_suspended
from ._machine import Values, machine_of, plain_state


class TimedFSM(_rows.TimedRow):
    """Takes each transition whose `custom` has `"after"`, `"at"` or `"every"` when it is due.

        @transition(field=state, source="sent", target="overdue", custom={"after": "30d"})
        def mark_overdue(self): ...

    Saving a row arms the timers of its new state, and cancels those of the old one. `custom` may
    also have a `"calendar"` and a `"retry"`. Put this class before the model's other bases.
    """

    _timer_check = f"{__package__}._unserved.TransitionCheck"
    _timer_backfill = f"{__package__}._backfill.Backfill"

    # These are replaced and never changed in place, since a copy of the instance shares them.
    _fsm_seen: Values = {}  # the guarded fields, as last loaded or saved
    _fsm_transitioned: frozenset[str] = frozenset()  # the fields that took a transition since then
    _fsm_saving = False

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._fsm_remember(_rows.loaded_values(self))

    def on_timer(self, event: Event) -> Any:
        if machine_of(type(self)).named(event.name):
            return _delivery.deliver(self, event)
        return super().on_timer(event)

    on_timer.__dict__["only_dispatches"] = True  # see TimerHost

    def _on_timer_failure(self, event: Event, failure: Failure) -> Any:
        if not machine_of(type(self)).named(event.name):
            return super()._on_timer_failure(event, failure)
        if passed := _delivery.pass_to_child(
            self, event, lambda child: child._on_timer_failure(event, failure)
        ):
            return passed
        if discarded := _delivery.discard_if_moved_on(self, event):
            return discarded
        answer = super()._on_timer_failure(event, failure)
        # The handler may be a transition, or call one. Save it, as a timed transition is saved.
        states = _rows.loaded_values(self, machine_of(type(self)).fields)
        if self._fsm_transitioned or any(states[name] != self._fsm_seen[name] for name in states):
            _delivery.save(self)
        return answer

    @classmethod
    def _timer_retry(cls, event: str) -> Retry | None:
        return machine_of(cls).retry_of(event) or super()._timer_retry(event)

    def refresh_from_db(
        self, using: str | None = None, fields: Iterable[str] | None = None, *args: Any, **kw: Any
    ) -> None:
        """Django's method. The next `save()` compares the row with what is read here."""
        fields = None if fields is None else list(fields)
        super().refresh_from_db(using, fields, *args, **kw)
        self._fsm_remember(_rows.loaded_values(self, fields))

    def save_base(self, *args: Any, **kwargs: Any) -> None:
        """Save the row, and arm and cancel its timers in the same transaction.

        `save()` calls this once it has chosen the database and the fields. `loaddata` does not.
        """
        if self._fsm_saving:  # a signal receiver saves again; the outer save updates the timers
            super().save_base(*args, **kwargs)
            return
        database = kwargs.get("using") or router.db_for_write(type(self), instance=self)
        fields = kwargs.get("update_fields")
        with transaction.atomic(database):
            owner = self if self._state.adding else _rows.most_derived(self, database)
            machine, before = machine_of(type(owner)), None
            if owner.pk is not None:
                rows = _rows.locked(_rows.stored(owner, database))
                before = next(
                    _rows.read(rows, whole=machine.has_date_functions, strict=False), None
                )
            if before:
                self._fsm_refuse_if_stale(before, fields)
            with self._fsm_saving_over(before.values if before else {}, fields):
                super().save_base(*args, **kwargs)
            # Read back, since a value may be an expression, or be left out of `update_fields`.
            rows = _rows.stored(owner, database)
            whole = machine.has_functions or owner is not self
            if not (after := next(_rows.read(rows, whole=whole, strict=True), None)):
                return  # a signal receiver has deleted the row
            written = {name: after.values[name] for name in _rows.loaded_values(self, fields)}
            row = after.row or self
            for name, value in vars(self).items():  # a function may read what a transition has set
                vars(row).setdefault(name, value)
            change = Change(
                machine,
                row.timer_scope,
                row,
                before.values if before else None,
                after.values,
                self._fsm_transitioned.intersection(written),
                StoredTimers(row.timers.all()),
            )
            for timed, arguments in change.plan():
                if arguments:
                    arm(row, timed, after.values, **arguments)  # this replaces the old timer
                else:
                    row.timers.cancel(timed.name)
            if change.ends_the_row():
                cancel_suspended(row.timers.all())
        self._fsm_remember(written)

    save_base.alters_data = True  # type: ignore[attr-defined]

    @contextmanager
    def _fsm_saving_over(self, stored: Values, fields: Collection[str] | None) -> Iterator[None]:
        """Show receivers, such as a history's, the stored value of a stale and unsaved field."""
        loaded, writing = _rows.loaded_values(self), _rows.loaded_values(self, fields)
        stale = {
            field: loaded[name]
            for field in machine_of(type(self)).watched
            if (name := field.name) in stored and name in loaded and name not in writing
            if loaded[name] == self._fsm_seen.get(name) != stored[name]
        }
        vars(self).update({field.attname: stored[field.name] for field in stale}, _fsm_saving=True)
        try:
            yield
        finally:
            del self._fsm_saving
            for field, value in stale.items():
                if vars(self)[field.attname] == stored[field.name]:
                    vars(self)[field.attname] = value

    def _fsm_remember(self, values: Values) -> None:
        # A copy, since a `JSONField` is edited in place.
        values = {k: deepcopy(v) if isinstance(v, dict | list) else v for k, v in values.items()}
        self._fsm_seen = {**self._fsm_seen, **values}
        if self._fsm_transitioned:
            self._fsm_transitioned = self._fsm_transitioned.difference(values)

    def _fsm_refuse_if_stale(self, stored: _rows.Stored, fields: Collection[str] | None) -> None:
        machine = machine_of(type(self))
        writing = _rows.loaded_values(self, fields)
        for field in machine.guarded:
            name = field.name
            if name not in writing or name not in self._fsm_seen or field.generated:
                continue
            seen, current = self._fsm_seen[name], stored.values[name]
            if name in machine.fields:
                same_value = plain_state(seen) == plain_state(current)
                stale = not same_value and field.to_python(seen) != current
            else:
                # A new date is a deliberate change. An old one that is written back by accident
                # would make its timer fire again.
                stale = not self._state.adding and writing[name] == seen != current
                if stale and field not in machine.watched:
                    stale = _moves_a_date(stored, field, seen)
            if stale:
                raise ConcurrentTransition(
                    f"{self.timer_scope} was not saved: its {name} is {current!r} in the "
                    f"database, and this instance last saw {seen!r}. Load the row again."
                )


def _moves_a_date(stored: _rows.Stored, field: Any, value: Any) -> bool:
    """Whether an `"at"` function would give another date with this value in the row."""
    if getattr(field, "auto_now", False):
        return False  # the old value is not what gets written
    row = copy(stored.row)
    setattr(row, field.attname, value)
    then = _rows.with_dates(row, strict=False)
    keys = [each.date_key or "" for each in machine_of(type(row)).timed if each.has_date_function]
    return any(then.get(key) != stored.values.get(key) for key in keys)


@receiver(post_transition)
def _remember_transition(*, instance: Any, field: Any, source: Any, target: Any, **_: Any) -> None:
    """Record a transition, because one that returns to the saved state changes no column."""
    if (
        isinstance(instance, TimedFSM)
        and target is not None
        and source == instance._fsm_seen.get(field.name, source)  # not saved yet
    ):
        instance._fsm_transitioned |= {field.name}
