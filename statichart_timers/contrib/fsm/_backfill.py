"""Arming the rows that no `save()` has armed."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, NamedTuple

from django.core.management import CommandError
from django.db import models, router, transaction
from django.db.models import Q
from django_fsm import ANY_OTHER_STATE, ANY_STATE

from ... import InvalidTimer
from ...models import TimerJob
from .._internals import (
    Arming,
    Mark,
    Timing,
    anchored,
    arm_each,
    config,
    new_arming,
    scope_maker,
    store_for,
)
from . import _arming, _rows
from ._machine import TimedTransition, Values, datetime_fields, machine_of
from ._model import TimedFSM


@dataclass
class Counts:
    """What became of the rows that one timed transition applies to."""

    armed: int = 0
    due_at_once: int = 0  # of those armed
    had_timer: int = 0
    no_deadline: int = 0
    refused: int = 0


class _Unarmed(NamedTuple):
    scope: str
    events: list[str]


class Backfill:
    """One model's rows, in a transaction per chunk. `events` are the transitions to arm."""

    def __init__(
        self,
        model: type[TimedFSM],
        events: Collection[str],
        *,
        timers_database: str,
        since_field: str | None,
        dry_run: bool,
        on_refusal: Callable[[str], None],
    ) -> None:
        if since_field is not None and since_field not in (dates := datetime_fields(model)):
            raise CommandError(
                f"--since-field {since_field!r} is not a DateTimeField of {model._meta.label}, "
                f"which has {dates}."
            )
        self.model = model
        self.counts = {event: Counts() for event in events}
        self._machine = machine_of(model)
        self._timers = TimerJob.objects.db_manager(timers_database)
        self._since_field = since_field
        self._dry_run = dry_run
        self._on_refusal = on_refusal
        # As in a delivery: rows that were put on another database keep their timers beside them.
        usual = timers_database == router.db_for_write(TimerJob)
        self.rows = self._candidates(router.db_for_write(model) if usual else timers_database)

    @staticmethod
    def events_of(model: type[TimedFSM]) -> list[str]:
        return list(dict.fromkeys(each.name for each in machine_of(model).timed))

    def run(self, chunk_size: int, advance: Callable[[int], None]) -> None:
        # Only the rows that lack a timer are loaded whole, and locked.
        remaining = states = self.rows.values("pk", *self._machine.fields)
        while chunk := list(remaining[:chunk_size]):
            if unarmed := self._unarmed(chunk):
                rows = self.rows.filter(pk__in=list(unarmed))
                if self._dry_run:
                    self._arm(list(rows), unarmed)
                else:
                    with transaction.atomic(rows.db):
                        self._arm(list(_rows.locked(rows)), unarmed)
            advance(len(chunk))
            remaining = states.filter(pk__gt=chunk[-1]["pk"])

    def _candidates(self, database: str) -> models.QuerySet[Any]:
        timed = [each for each in self._machine.timed if each.name in self.counts]
        rows = self.model._base_manager.using(database).order_by("pk")
        if not any(each.transition.source in (ANY_STATE, ANY_OTHER_STATE) for each in timed):
            sources = (Q((each.field, each.transition.source)) for each in timed)
            rows = rows.filter(Q(*sources, _connector=Q.OR))
        return _rows.without_children(rows)

    def _unarmed(self, chunk: Sequence[Values]) -> dict[Any, _Unarmed]:
        """By primary key, the events under which no timer is stored, or has left its mark."""
        scope_of = scope_maker(self.model, self.rows.db)
        scopes = [scope_of(states["pk"]) for states in chunk]
        timers = self._timers.filter(scope__in=scopes)
        stored = set(timers.values_list("scope", "send_id").distinct())
        marks = Mark.objects.using(timers.db).filter(scope__in=scopes)
        stored.update(marks.values_list("scope", "send_id"))
        unarmed: dict[Any, _Unarmed] = {}
        for states, scope in zip(chunk, scopes, strict=True):
            for event in self._machine.timed_in(states):
                if event not in self.counts:
                    continue
                if (scope, event) in stored:
                    self.counts[event].had_timer += 1
                else:
                    unarmed.setdefault(states["pk"], _Unarmed(scope, [])).events.append(event)
        return unarmed

    def _arm(self, rows: list[TimedFSM], unarmed: dict[Any, _Unarmed]) -> None:
        """Work out each row's timers, and store them with one statement for each kind."""
        now = store_for(self._timers.db).now()  # after the wait for the rows' locks
        kinds: dict[tuple[str, str, bool], list[Arming]] = defaultdict(list)
        for row in rows:
            scope, events = unarmed[row.pk]
            values = _rows.loaded_values(row)  # its state may have changed since the first read
            for event, timed in self._machine.timed_in(values).items():
                if event in events and (arming := self._arming(row, scope, timed, values, now)):
                    kinds[event, row.timer_delivery, (arming.due_at or now) <= now].append(arming)
        for (event, delivery, is_due), armings in kinds.items():
            armed = len(armings)
            if not self._dry_run:
                armed = arm_each(self._timers, event, delivery, armings, once=True)
            self.counts[event].armed += armed
            self.counts[event].due_at_once += armed if is_due else 0
            self.counts[event].had_timer += len(armings) - armed  # armed by someone else just now

    def _arming(
        self, row: TimedFSM, scope: str, timed: TimedTransition, values: Values, now: datetime
    ) -> Arming | None:
        """The row's timer. If it gets none, count why."""
        try:
            values = timed.with_date(row, values)
            if not (arguments := timed.arguments(row, values)):
                self.counts[timed.name].no_deadline += 1
                return None
            if self._since_field and (since := getattr(row, self._since_field)):
                arguments = _counted_from(since, arguments, now)
            config().delivery(row.timer_delivery)  # refuses an unknown one
            timing = Timing(**_arming.not_negative(arguments))
            data = _arming.timer_data(timed, values)
            return new_arming(scope, timing, now, data, row.timer_caller_context())
        except InvalidTimer as error:
            self.counts[timed.name].refused += 1
            self._on_refusal(f"{scope} got no {timed.name} timer: {error}")
            return None
        except Exception as error:
            error.add_note(f"While arming {timed.name!r} for {scope!r}.")
            raise


def _counted_from(since: datetime, arguments: dict[str, Any], now: datetime) -> dict[str, Any]:
    """The arguments that give the times of a timer that had been armed at `since`."""
    if "at" in arguments:
        return arguments
    timing = Timing(**_arming.not_negative(arguments))
    delay = arguments["after"] if _arming.is_overdue(arguments) else timing.after
    try:
        # In UTC, so that a change of the clocks in between adds or takes no hour.
        first = since.astimezone(UTC)
        if timing.calendar and timing.after:
            first = timing.calendar.add(first, timing.after).astimezone(UTC)
        elif delay:
            first += delay
    except InvalidTimer:
        raise
    except (OverflowError, ValueError):
        raise InvalidTimer(f"at would be {delay} after {since}, which is out of range.") from None
    if timing.rule and (delay is None or first <= now):
        # A series keeps its rhythm, and the occurrences that have passed are not made up for.
        return {"every": anchored(timing.rule, first), "calendar": timing.calendar}
    return {"at": first, "every": timing.rule, "calendar": timing.calendar}
