"""Arming the rows that no `save()` has armed."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from django.apps import apps
from django.db import models, router, transaction
from django.db.models import Exists, OuterRef, Q
from django_fsm import ANY_OTHER_STATE, ANY_STATE

from ... import InvalidTimer
from ...models import TimerJob
from .._internals import parse_offset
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
        values = _rows.loaded_values(row)
        if not (deadline := timed.deadline(row, values)):
            counts.no_deadline += 1
            return
        due = deadline.get("at")
        overdue = _arming.is_overdue(deadline)
        if due is None:
            delay = parse_offset(deadline["after"], field="after")
            if since := self._since_field and getattr(row, self._since_field):
                due = _plus(since, delay)
                deadline = {"at": due}
        if not self._dry_run and _arming.arm(row, timed, values, once=True, **deadline).conflict:
            counts.had_timer += 1
            return
        counts.armed += 1
        counts.due_at_once += due.timestamp() <= datetime.now(UTC).timestamp() if due else overdue


def timed_models() -> list[type[TimedFSM]]:
    return [
        model
        for model in apps.get_models()
        if issubclass(model, TimedFSM) and not model._meta.proxy and machine_of(model).timed
    ]


def _plus(since: datetime, delay: timedelta) -> datetime:
    """In UTC, so that a change of the clocks in between adds or takes no hour."""
    try:
        return since.astimezone(UTC) + delay
    except (OverflowError, ValueError):
        raise InvalidTimer(f"at would be {delay} after {since}, which is out of range.") from None
