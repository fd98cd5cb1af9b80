"""Arming the rows that no `save()` has armed."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from django.apps import apps
from django.db import models, router, transaction
from django.db.models import Exists, OuterRef, Q
from django_fsm import ANY_OTHER_STATE, ANY_STATE

from ... import InvalidTimer
from ...models import TimerJob
from .._internals import Timing, anchored
from . import _arming, _rows
from ._machine import TimedTransition, machine_of
from ._model import TimedFSM


@dataclass
class Counts:
    """What became of the rows that one timed transition applies to."""

    armed: int = 0
    due_at_once: int = 0  # of those armed
    had_timer: int = 0
    no_deadline: int = 0
    refused: int = 0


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
        self.model = model
        self.counts = {event: Counts() for event in events}
        self._machine = machine_of(model)
        self._timers = TimerJob.objects.using(timers_database)
        self._since_field = since_field
        self._dry_run = dry_run
        self._on_refusal = on_refusal
        # As in a delivery: rows that were put on another database keep their timers beside them.
        usual = timers_database == router.db_for_write(TimerJob)
        self.rows = self._candidates(router.db_for_write(model) if usual else timers_database)

    def run(self, chunk_size: int, advance: Callable[[int], None]) -> None:
        remaining = self.rows
        while chunk := list(remaining[:chunk_size]):
            unarmed = self._unarmed(chunk)
            if self._dry_run:
                for row in chunk:
                    self._arm(row, unarmed.get(row.pk, ()))
            elif unarmed:
                with transaction.atomic(self.rows.db):
                    # Read again under the lock, since a row may have left its state by now.
                    for row in _rows.locked(self.rows.filter(pk__in=list(unarmed))):
                        self._arm(row, unarmed[row.pk])
            advance(len(chunk))
            remaining = self.rows.filter(pk__gt=chunk[-1].pk)

    def _candidates(self, database: str) -> models.QuerySet[Any]:
        timed = [each for each in self._machine.timed if each.name in self.counts]
        rows = self.model._base_manager.using(database).order_by("pk")
        if not any(each.transition.source in (ANY_STATE, ANY_OTHER_STATE) for each in timed):
            sources = (Q((each.field, each.transition.source)) for each in timed)
            rows = rows.filter(Q(*sources, _connector=Q.OR))
        for link in self._machine.child_links():  # a row with a child is armed through the child
            child = link.model._base_manager.filter((link.name, OuterRef(link.target_field.name)))
            rows = rows.filter(~Exists(child))
        return rows

    def _unarmed(self, chunk: list[TimedFSM]) -> dict[Any, list[str]]:
        """By primary key, the events under which no timer is stored, in whatever state."""
        timers = self._timers.filter(scope__in=[row.timer_scope for row in chunk])
        stored = set(timers.values_list("scope", "send_id").distinct())
        unarmed: dict[Any, list[str]] = {}
        for row in chunk:
            for event in self._machine.timed_in(_rows.loaded_values(row)):
                if event not in self.counts:
                    continue
                if (row.timer_scope, event) in stored:
                    self.counts[event].had_timer += 1
                else:
                    unarmed.setdefault(row.pk, []).append(event)
        return unarmed

    def _arm(self, row: TimedFSM, events: Collection[str]) -> None:
        for event, timed in self._machine.timed_in(_rows.loaded_values(row)).items():
            if event in events:
                try:
                    self._arm_one(row, timed, self.counts[event])
                except InvalidTimer as error:
                    self.counts[event].refused += 1
                    self._on_refusal(f"{row.timer_scope} got no {event} timer: {error}")
                except Exception as error:
                    error.add_note(f"While arming {event!r} for {row.timer_scope!r}.")
                    raise

    def _arm_one(self, row: TimedFSM, timed: TimedTransition, counts: Counts) -> None:
        values = timed.with_date(row, _rows.loaded_values(row))
        if not (arguments := timed.arguments(row, values)):
            counts.no_deadline += 1
            return
        now = datetime.now(UTC)
        if self._since_field and (since := getattr(row, self._since_field)):
            arguments = _counted_from(since, arguments, now)
        # Worked out here too, so that a dry run refuses the same rows.
        due, _series = Timing(**_arming.not_negative(arguments)).first(now)
        if not self._dry_run and _arming.arm(row, timed, values, once=True, **arguments).conflict:
            counts.had_timer += 1
            return
        counts.armed += 1
        counts.due_at_once += due <= now


def timed_models() -> list[type[TimedFSM]]:
    return [
        model
        for model in apps.get_models()
        if issubclass(model, TimedFSM) and not model._meta.proxy and machine_of(model).timed
    ]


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
