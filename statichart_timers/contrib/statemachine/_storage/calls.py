"""One machine's entries in the table of calls. They commit with the timers."""

from collections.abc import Iterable
from typing import Any

from django.apps import apps
from django.db import connections
from django.db.models import Count, Min

from statichart_timers import InvalidTimer

from ..._internals import config, envelope, logger, tenancy
from ..apps import TimerChartsConfig
from .plain import Flattener, Rebuilder

COUNTER = -1
_COUNT_DOWN = f"""UPDATE statichart_timers_charts_storedcall SET remaining = remaining - 1
    WHERE visit = %s AND number = {COUNTER} AND remaining > 1"""


def are_kept() -> bool:
    return apps.is_installed(TimerChartsConfig.name)


def undos_needed(scope_start: str, database: str) -> list[tuple[str, int, str]]:
    """The name of each undo that these rows may yet need, how many rows that is, and one."""
    model: Any = apps.get_model(TimerChartsConfig.label, "StoredCall")
    if model._meta.db_table not in connections[database].introspection.table_names():
        return []  # before our migration
    start = scope_start.removeprefix(tenancy.current.prefix_for(model))
    needed = model.objects.using(database).filter(scope__startswith=start).exclude(undo="")
    return list(needed.values_list("undo").annotate(Count("scope", distinct=True), Min("scope")))


class Calls:
    def __init__(self, row_scope: str, database: str) -> None:
        model: Any = apps.get_model(TimerChartsConfig.label, "StoredCall")
        self._row_scope = row_scope
        self._scope = row_scope.removeprefix(tenancy.current.prefix_for(model))
        self._all = model.objects.using(database)

    def add(self, visit: str, number: int, result: Any, **columns: Any) -> None:
        self._all.create(
            scope=self._scope, visit=visit, number=number, result=self._packed(result), **columns
        )

    def has(self, visit: str) -> bool:
        return bool(self._all.filter(visit=visit).exists())

    def forget_all(self) -> None:
        self._all.filter(scope=self._scope).delete()

    def forget(self, visits: Iterable[str]) -> None:
        self._all.filter(visit__in=visits).delete()

    # For `Each`.

    def expect(self, visit: str, count: int) -> None:
        self._all.create(
            scope=self._scope, visit=visit, number=COUNTER, remaining=count, turn=count
        )

    def count_down(self, visit: str) -> bool:
        """Return whether that item was the last. The counter's lock lines up those that tie."""
        with connections[self._all.db].cursor() as cursor:  # the ORM would take as long as the item
            cursor.execute(_COUNT_DOWN, [visit])
            if cursor.rowcount:
                return False
        self._all.filter(visit=visit, number=COUNTER).update(remaining=0)
        return True

    def progress(self, visit: str) -> tuple[int, int]:
        """How many items are done, and how many there are."""
        counter = self._all.filter(visit=visit, number=COUNTER).first()
        return (counter.turn - counter.remaining, counter.turn) if counter else (0, 0)

    def add_child(self, visit: str, number: int, child: str) -> None:
        """A child that has ended in its first step is there already."""
        call = self._all.model(scope=self._scope, visit=visit, number=number, child=child)
        self._all.bulk_create([call], ignore_conflicts=True)

    def end_child(self, visit: str, number: int, result: Any) -> None:
        call = self._all.filter(visit=visit, number=number)
        if not call.update(child="", result=self._packed(result)):
            self.add(visit, number, result)

    def running_children(self, visit: str, most: int | None = None) -> Iterable[str]:
        running = self._all.filter(visit=visit).exclude(child="")
        return list(running.order_by("number").values_list("child", flat=True)[:most])

    def take_results(self, visit: str) -> list[Any]:
        """In the items' order. Only what an undo needs stays in the table."""
        calls = self._all.filter(visit=visit)
        taken: list[Any] = [None] * sum(calls.filter(number=COUNTER).values_list("turn", flat=True))
        for number, result in calls.exclude(result=None).values_list("number", "result").iterator():
            taken[number] = unpacked(result)
        calls.filter(undo="").delete()
        return taken

    # For `Undo`.

    def left_to_undo(self, since: int, before: int) -> Any:
        """Newest first."""
        calls = self._all.filter(scope=self._scope, turn__gte=since, turn__lt=before)
        return calls.exclude(undo="").order_by("-turn", "-pk")

    def to_undo(self, pk: int | None) -> Any:
        return self._all.filter(pk=pk).exclude(undo="").first()

    def mark_undone(self, pk: int) -> None:
        """An `Each` in another region may still want its result."""
        self._all.filter(pk=pk).update(undo="", data=None)

    def _packed(self, result: Any) -> bytes | None:
        """The call has been made, so no value may fail it."""
        if result is None:
            return None
        try:
            return envelope.pack_value("result", Flattener()(result), config().codec)
        except InvalidTimer as error:
            logger.warning("%r keeps None as the result of a call: %s", self._row_scope, error)
            return None


def unpacked(result: bytes | memoryview | None) -> Any:
    return (
        None if result is None else Rebuilder()(envelope.unpack(bytes(result), config().codec)[0])
    )
